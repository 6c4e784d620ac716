apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: streamingjobs.weir.dev
spec:
  group: weir.dev
  names:
    kind: StreamingJob
    plural: streamingjobs
    shortNames:
    - sj
    singular: streamingjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.readers
      name: Readers
      type: integer
    - jsonPath: .status.desiredReaders
      name: Desired
      type: integer
    - jsonPath: .status.inputRate
      name: Rate
      type: integer
    - jsonPath: .status.rateLimit
      name: Limit
      type: integer
    - jsonPath: .status.schedulingDelay
      name: Delay
      type: string
    - jsonPath: .status.backlog
      name: Backlog
      type: integer
    - jsonPath: .status.limitedBy
      name: Limited-By
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A stream job that takes in only what it can process, and adds readers when that
          is not enough.
        properties:
          spec:
            description: What the job reads, computes and writes, and the pods that do it.
            properties:
              backpressure:
                description: How the driver limits intake to what the job can process.
                properties:
                  enabled:
                    description: "With false, only maxRate and readers.bufferSize limit intake. Default: true."
                    type: boolean
                  initialRate:
                    description: "The limit until a first batch has been measured. Default: minRate."
                    format: double
                    nullable: true
                    type: number
                    x-kubernetes-validations:
                    - message: must be from 0.001 to 1e12 records a second; remove it for no limit
                      rule: self >= 0.001 && self <= 1e12
                  maxRate:
                    description: "The highest limit, in records a second for each reader and source. It outranks minRate. Default: none."
                    format: double
                    nullable: true
                    type: number
                    x-kubernetes-validations:
                    - message: must be from 0.001 to 1e12 records a second; remove it for no limit
                      rule: self >= 0.001 && self <= 1e12
                  minRate:
                    description: "The lowest limit, in records a second for each reader and source. Default: 100."
                    format: double
                    type: number
                    x-kubernetes-validations:
                    - message: must be from 0.001 to 1e12 records a second; remove it for no limit
                      rule: self >= 0.001 && self <= 1e12
                  pid:
                    description: The gains of the rate estimator.
                    properties:
                      derived:
                        description: "Weight of the change in that gap. Default: 0."
                        format: double
                        minimum: 0.0
                        type: number
                      integral:
                        description: "Weight of the records that the scheduling delay stands for. Default: 0.2."
                        format: double
                        minimum: 0.0
                        type: number
                      proportional:
                        description: "Weight of the gap between the limit and the measured speed. Default: 1."
                        format: double
                        minimum: 0.0
                        type: number
                    type: object
                type: object
              batchInterval:
                description: "The length of a batch, from 10ms to 1h. Batch times are multiples of it. Default: 1s."
                maxLength: 63
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                type: string
                x-kubernetes-validations:
                - message: must be from 10ms to 1h
                  rule: >-
                    self.contains('d') || duration(self) >= duration('10ms') && duration(self) <=
                    duration('1h')
              checkpoint:
                description: Where progress is stored, so that the job resumes exactly where it stopped.
                nullable: true
                properties:
                  interval:
                    description: "How often progress is committed. Default: every batch, at most once a second."
                    nullable: true
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                    type: string
                  options:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                    description: Settings of the object store, such as endpoint, region and access_key_id.
                    type: object
                  path:
                    description: A directory, or an s3://, gs:// or az:// URL.
                    nullable: true
                    type: string
                  volumeClaim:
                    description: A claim that every pod can mount, in place of path.
                    nullable: true
                    type: string
                  writeAheadLog:
                    description: "Stores each block of a source that cannot be read again before it counts as received. Default: false."
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: set either path or volumeClaim
                  rule: has(self.path) != has(self.volumeClaim)
              deadLetter:
                description: |-
                  Gets each record that does not decode, that a query fails on, or that a sink refuses for good, as JSON: origin,
                  position, error, and key and payload in base64.
                nullable: true
                oneOf:
                - required:
                  - console
                - required:
                  - file
                - required:
                  - kafka
                - required:
                  - http
                - required:
                  - postgres
                - required:
                  - exec
                - required:
                  - delta
                - required:
                  - iceberg
                properties:
                  console:
                    description: "Prints to standard output: a table of the first rows, or every row if a format is given."
                    properties:
                      limit:
                        description: "The rows of each batch that the table shows. Default: 10."
                        format: int32
                        maximum: 100000.0
                        minimum: 0.0
                        type: integer
                    type: object
                  delta:
                    description: >-
                      Appends to a Delta Lake table, exactly once. It needs a checkpoint, and cannot
                      be the deadLetter.
                    properties:
                      options:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: Settings of the object store, such as endpoint, region and access_key_id.
                        type: object
                      partitionBy:
                        description: "The partition columns. Default: those of the table, and none for a new one."
                        items:
                          type: string
                        type: array
                      path:
                        description: >-
                          The table's directory, or its s3://, gs:// or az:// URL. The table is created
                          if it is absent.
                        type: string
                      rollInterval:
                        description: "The longest that rows wait for their commit. Default: 1m."
                        pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                        type: string
                      rollSize:
                        description: "The size of a file at which rows are committed sooner. Default: 128Mi."
                        nullable: true
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                        x-kubernetes-int-or-string: true
                    required:
                    - path
                    type: object
                  exec:
                    description: Hands rows to a long-lived program, one for each executor.
                    properties:
                      command:
                        description: The program and its arguments. No shell reads them.
                        items:
                          type: string
                        minItems: 1
                        type: array
                      timeout:
                        description: "How long it may take over one chunk, before it is started again. Default: 30s."
                        pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                        type: string
                    required:
                    - command
                    type: object
                  file:
                    description: Writes files to a directory or an object store.
                    properties:
                      options:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: Settings of the object store, such as endpoint, region and access_key_id.
                        type: object
                      partitionBy:
                        description: >-
                          Columns that become folders, as in day=2026-01-31/, and are left out of the
                          files.
                        items:
                          type: string
                        type: array
                      path:
                        description: >-
                          A directory, or an s3://, gs:// or az:// URL. Names in it that begin with _ or
                          . are not output.
                        type: string
                      rollInterval:
                        description: "The longest that rows wait for their file. Default: 1m."
                        pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                        type: string
                      rollSize:
                        description: "The amount of waiting rows, before compression, at which files are written sooner. Default: 128Mi."
                        nullable: true
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                        x-kubernetes-int-or-string: true
                    required:
                    - path
                    type: object
                  http:
                    description: POSTs rows to a URL.
                    properties:
                      body:
                        description: "Lines (the default): a row a line. Array: one JSON array. Object: a request for each row."
                        enum:
                        - Lines
                        - Array
                        - Object
                        type: string
                      concurrency:
                        description: "The most requests that one reader has in flight. Default: 4."
                        format: int32
                        maximum: 1024.0
                        minimum: 1.0
                        type: integer
                      errorField:
                        description: |-
                          For a server that reports errors in the JSON of a 2xx answer: the field, as a JSON pointer such as /errors. The
                          records are refused unless it is absent, null, false, 0 or empty.
                        nullable: true
                        type: string
                      headers:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: Headers of every request.
                        type: object
                      maxRecords:
                        description: "The most rows in one request. Default: 500."
                        format: int32
                        minimum: 1.0
                        type: integer
                      maxRequestsPerSecond:
                        description: "The most requests a second, for the whole job. Default: no limit."
                        format: double
                        minimum: 0.001
                        nullable: true
                        type: number
                      timeout:
                        description: "How long a request may take before it is tried again. Default: 30s."
                        pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                        type: string
                      url:
                        description: An http:// or https:// URL.
                        type: string
                    required:
                    - url
                    type: object
                  iceberg:
                    description: >-
                      Appends or upserts to an Iceberg table, exactly once. It needs a checkpoint,
                      and cannot be the deadLetter.
                    properties:
                      catalog:
                        description: The URL of a REST catalog, without /v1.
                        type: string
                      partitionBy:
                        description: |-
                          Columns, or year(t), month(t), day(t), hour(t), bucket(16, id) and truncate(4, name). Default: the table's
                          partitioning, and none for a new one.
                        items:
                          type: string
                        type: array
                      properties:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: >-
                          The catalog's properties, by Iceberg's names, such as warehouse, token,
                          credential and s3.endpoint.
                        type: object
                      rollInterval:
                        description: "The longest that rows wait for their commit. Default: 1m."
                        pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                        type: string
                      rollSize:
                        description: "The size of a file at which rows are committed sooner. Default: 128Mi."
                        nullable: true
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                        x-kubernetes-int-or-string: true
                      table:
                        description: >-
                          As in namespace.name. The table and its namespace are created if they are
                          absent.
                        type: string
                      upsertKey:
                        description: "A row replaces the one with the same values in these columns. Default: rows are appended."
                        items:
                          type: string
                        type: array
                    required:
                    - catalog
                    - table
                    type: object
                  kafka:
                    description: Writes a Kafka topic.
                    properties:
                      auth:
                        description: >-
                          How to log in, other than by a password in properties. security.protocol then
                          defaults to SASL_SSL.
                        nullable: true
                        oneOf:
                        - required:
                          - oauth
                        - required:
                          - awsMskIam
                        - required:
                          - google
                        - required:
                          - passwordFile
                        properties:
                          awsMskIam:
                            description: Amazon MSK's IAM, with the credentials of the AWS_* environment variables.
                            properties:
                              ambientCredentials:
                                description: "Whether the node's metadata service may be asked for credentials. Default: false."
                                type: boolean
                              region:
                                description: The cluster's region, such as eu-west-1.
                                type: string
                            required:
                            - region
                            type: object
                          google:
                            description: >-
                              Google's Managed Service for Apache Kafka, with the application default
                              credentials.
                            properties:
                              principal:
                                description: "The e-mail address of the account. Default: the one that the credentials name."
                                nullable: true
                                type: string
                            type: object
                          oauth:
                            description: OAUTHBEARER, with tokens from a server or a file.
                            properties:
                              clientId:
                                description: The client's id.
                                nullable: true
                                type: string
                              clientSecret:
                                description: The client's secret, as in ${SECRET}.
                                nullable: true
                                type: string
                              clientSecretFile:
                                description: "In place of clientSecret: a file that holds it, which a mounted Secret can rotate."
                                nullable: true
                                type: string
                              extensions:
                                additionalProperties:
                                  x-kubernetes-preserve-unknown-fields: true
                                description: >-
                                  SASL extensions to send with the token, such as Confluent Cloud's
                                  logicalCluster and identityPoolId.
                                type: object
                              scope:
                                description: The scopes to ask for, with spaces between them.
                                nullable: true
                                type: string
                              tokenFile:
                                description: "In place of all those: a file that holds a token, and that something else renews."
                                nullable: true
                                type: string
                              tokenUrl:
                                description: The endpoint that gives tokens for client credentials.
                                nullable: true
                                type: string
                            type: object
                          passwordFile:
                            description: >-
                              A file that holds sasl.password. It is read at each login, so a mounted Secret
                              can rotate it.
                            type: string
                        type: object
                      brokers:
                        description: Bootstrap servers, each as host:port.
                        items:
                          type: string
                        minItems: 1
                        type: array
                      headersColumn:
                        description: A MAP column that gives the message's headers, and is left out of its value.
                        nullable: true
                        type: string
                      key:
                        description: "The column to use as the message key. Default: no key."
                        nullable: true
                        type: string
                      properties:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: Client settings, by librdkafka's names.
                        type: object
                      timestampColumn:
                        description: "A TIMESTAMP column that gives the message's time, and is left out of its value. Default: when it is sent."
                        nullable: true
                        type: string
                      topic:
                        description: The topic to write. It must exist.
                        type: string
                      topicColumn:
                        description: >-
                          A STRING column that names each row's topic, and is left out of its value. A
                          null stands for topic.
                        nullable: true
                        type: string
                    required:
                    - brokers
                    - topic
                    type: object
                  postgres:
                    description: Inserts or upserts rows into a PostgreSQL table.
                    properties:
                      table:
                        description: >-
                          The table, perhaps with its schema. It must exist, and have a column for each
                          of the stream's.
                        type: string
                      upsertKey:
                        description: "Columns with a unique index. A row replaces the one with the same values there. Default: rows are inserted."
                        items:
                          type: string
                        type: array
                      url:
                        description: As in postgres://user:${PASSWORD}@host/database?sslmode=verify-full.
                        type: string
                    required:
                    - table
                    - url
                    type: object
                type: object
              dialect:
                description: |-
                  Spark: the steps' SQL means what it does in Spark 4, in ANSI mode and UTC. DataFusion: what it does there.
                  Default: DataFusion, with a warning for each construct that Spark would answer differently.
                enum:
                - Spark
                - DataFusion
                - null
                nullable: true
                type: string
              driver:
                description: The pod that cuts batches, sets rates and commits.
                properties:
                  pod:
                    description: Settings for the driver's pod, which override those of spec.pod.
                    properties:
                      affinity:
                        description: As on a pod, but only towards pods of the job's own namespace.
                        nullable: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      annotations:
                        additionalProperties:
                          type: string
                        description: More annotations for the pods.
                        type: object
                      fsGroup:
                        description: "The group that owns their volumes. Default: 65532."
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      imagePullSecrets:
                        description: Secrets for pulling the image.
                        items:
                          description: >-
                            LocalObjectReference contains enough information to let you locate the
                            referenced object inside the same namespace.
                          properties:
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      labels:
                        additionalProperties:
                          type: string
                        description: More labels for the pods.
                        type: object
                      mounts:
                        description: Secrets, ConfigMaps and claims to mount in every container.
                        items:
                          description: One object of the job's namespace, and where it appears.
                          oneOf:
                          - required:
                            - secret
                          - required:
                            - configMap
                          - required:
                            - claim
                          properties:
                            claim:
                              description: The name of a PersistentVolumeClaim that every pod can mount.
                              type: string
                            configMap:
                              description: The name of a ConfigMap.
                              type: string
                            mountPath:
                              description: An absolute path in the containers.
                              type: string
                            readOnly:
                              description: "Whether a claim is mounted read-only. Default: false."
                              type: boolean
                            secret:
                              description: The name of a Secret.
                              type: string
                          required:
                          - mountPath
                          type: object
                        type: array
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: Labels that a node must have to run the pods.
                        type: object
                      priorityClassName:
                        description: A PriorityClass, other than Kubernetes's own.
                        nullable: true
                        type: string
                      runAsGroup:
                        description: "Their group id. Default: 65532."
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      runAsUser:
                        description: "The user id of the containers. Default: 65532."
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      serviceAccountName:
                        description: The pods' service account. Without it they hold no Kubernetes token.
                        nullable: true
                        type: string
                      tolerations:
                        description: Taints that the pods tolerate.
                        items:
                          description: >-
                            The pod this Toleration is attached to tolerates any taint that matches the
                            triple <key,value,effect> using the matching operator <operator>.
                          properties:
                            effect:
                              description: >-
                                Effect indicates the taint effect to match. Empty means match all taint
                                effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                              type: string
                            key:
                              description: >-
                                Key is the taint key that the toleration applies to. Empty means match all
                                taint keys. If the key is empty, operator must be Exists; this combination means to
                                match all values and all keys.
                              type: string
                            operator:
                              description: >-
                                Operator represents a key's relationship to the value. Valid operators are
                                Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                                that a pod can tolerate all taints of a particular category.
                              type: string
                            tolerationSeconds:
                              description: >-
                                TolerationSeconds represents the period of time the toleration (which must be
                                of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                                default, it is not set, which means tolerate the taint forever (do not evict). Zero
                                and negative values will be treated as 0 (evict immediately) by the system.
                              format: int64
                              type: integer
                            value:
                              description: >-
                                Value is the taint value the toleration matches to. If the operator is Exists,
                                the value should be empty, otherwise just a regular string.
                              type: string
                          type: object
                        type: array
                      topologySpreadConstraints:
                        description: As on a pod.
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                    type: object
                  resources:
                    description: Resources of the driver container.
                    properties:
                      limits:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: "What the container may not exceed, such as memory: 512Mi."
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: "What the scheduler reserves, such as cpu: 250m. Default: the chart's jobs values."
                        type: object
                    type: object
                type: object
              env:
                description: >-
                  Environment variables, as on a container. ${NAME} in a connector or in
                  checkpoint reads them.
                items:
                  description: EnvVar represents an environment variable present in a Container.
                  properties:
                    name:
                      description: Name of the environment variable. Must be a C_IDENTIFIER.
                      type: string
                    value:
                      description: "Variable references $(VAR_NAME) are expanded using the previously defined environment variables in the container and any service environment variables. If a variable cannot be resolved, the reference in the input string will be unchanged. Double $$ are reduced to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e. \"$$(VAR_NAME)\" will produce the string literal \"$(VAR_NAME)\". Escaped references will never be expanded, regardless of whether the variable exists or not. Defaults to \"\"."
                      type: string
                    valueFrom:
                      description: >-
                        Source for the environment variable's value. Cannot be used if value is not
                        empty.
                      properties:
                        configMapKeyRef:
                          description: Selects a key of a ConfigMap.
                          properties:
                            key:
                              description: The key to select.
                              type: string
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                            optional:
                              description: Specify whether the ConfigMap or its key must be defined
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        fieldRef:
                          description: "Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs."
                          properties:
                            apiVersion:
                              description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                              type: string
                            fieldPath:
                              description: Path of the field to select in the specified API version.
                              type: string
                          required:
                          - fieldPath
                          type: object
                        resourceFieldRef:
                          description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported."
                          properties:
                            containerName:
                              description: "Container name: required for volumes, optional for env vars"
                              type: string
                            divisor:
                              description: Specifies the output format of the exposed resources, defaults to "1"
                              nullable: true
                              x-kubernetes-int-or-string: true
                            resource:
                              description: "Required: resource to select"
                              type: string
                          required:
                          - resource
                          type: object
                        secretKeyRef:
                          description: Selects a key of a secret in the pod's namespace
                          properties:
                            key:
                              description: The key of the secret to select from.  Must be a valid secret key.
                              type: string
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                            optional:
                              description: Specify whether the Secret or its key must be defined
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                type: array
              envFrom:
                description: Secrets and ConfigMaps to take environment variables from, as on a container.
                items:
                  description: EnvFromSource represents the source of a set of ConfigMaps or Secrets
                  properties:
                    configMapRef:
                      description: The ConfigMap to select from
                      properties:
                        name:
                          description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                          type: string
                        optional:
                          description: Specify whether the ConfigMap must be defined
                          type: boolean
                      required:
                      - name
                      type: object
                    prefix:
                      description: >-
                        Optional text to prepend to the name of each environment variable. Must be a
                        C_IDENTIFIER.
                      type: string
                    secretRef:
                      description: The Secret to select from
                      properties:
                        name:
                          description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                          type: string
                        optional:
                          description: Specify whether the Secret must be defined
                          type: boolean
                      required:
                      - name
                      type: object
                  type: object
                type: array
              image:
                description: "The image of the job's pods. Default: the operator's, as of the job's last restart."
                nullable: true
                type: string
              onBadRecord:
                description: |-
                  Without deadLetter, what to do with such a record: Fail (the default) stops
                  the job and names the record, Skip counts it and goes on.
                enum:
                - Fail
                - Skip
                type: string
              pod:
                description: Settings for all of the job's pods. driver.pod and readers.pod override them.
                properties:
                  affinity:
                    description: As on a pod, but only towards pods of the job's own namespace.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  annotations:
                    additionalProperties:
                      type: string
                    description: More annotations for the pods.
                    type: object
                  fsGroup:
                    description: "The group that owns their volumes. Default: 65532."
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  imagePullSecrets:
                    description: Secrets for pulling the image.
                    items:
                      description: >-
                        LocalObjectReference contains enough information to let you locate the
                        referenced object inside the same namespace.
                      properties:
                        name:
                          description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    description: More labels for the pods.
                    type: object
                  mounts:
                    description: Secrets, ConfigMaps and claims to mount in every container.
                    items:
                      description: One object of the job's namespace, and where it appears.
                      oneOf:
                      - required:
                        - secret
                      - required:
                        - configMap
                      - required:
                        - claim
                      properties:
                        claim:
                          description: The name of a PersistentVolumeClaim that every pod can mount.
                          type: string
                        configMap:
                          description: The name of a ConfigMap.
                          type: string
                        mountPath:
                          description: An absolute path in the containers.
                          type: string
                        readOnly:
                          description: "Whether a claim is mounted read-only. Default: false."
                          type: boolean
                        secret:
                          description: The name of a Secret.
                          type: string
                      required:
                      - mountPath
                      type: object
                    type: array
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that a node must have to run the pods.
                    type: object
                  priorityClassName:
                    description: A PriorityClass, other than Kubernetes's own.
                    nullable: true
                    type: string
                  runAsGroup:
                    description: "Their group id. Default: 65532."
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  runAsUser:
                    description: "The user id of the containers. Default: 65532."
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  serviceAccountName:
                    description: The pods' service account. Without it they hold no Kubernetes token.
                    nullable: true
                    type: string
                  tolerations:
                    description: Taints that the pods tolerate.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                  topologySpreadConstraints:
                    description: As on a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
              readers:
                default: {}
                description: The pods that read and process.
                properties:
                  autoscale:
                    description: "Lets the operator choose the number of readers. Default: off."
                    nullable: true
                    properties:
                      catchUp:
                        description: "The time in which a backlog should be cleared. Default: 5m."
                        pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                        type: string
                      idleAfter:
                        description: "With min: 0, how long the job must have no work before its readers go. Default: 5m."
                        pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                        type: string
                      max:
                        description: "The most readers. Default: 8."
                        format: int32
                        maximum: 1000.0
                        minimum: 1.0
                        type: integer
                      min:
                        description: "The fewest readers. With 0, all go while the job has no work. Default: 1."
                        format: int32
                        maximum: 1000.0
                        minimum: 0.0
                        type: integer
                      scaleDownAfter:
                        description: "How long the job must run unthrottled before readers are removed. Default: 5m."
                        pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                        type: string
                      scaleUpAfter:
                        description: "How long the job must be short of readers before some are added. Default: 15s."
                        pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                        type: string
                      targetSchedulingDelay:
                        description: "A longer scheduling delay calls for more readers. Default: one batch interval."
                        nullable: true
                        pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: min is above max, which is 8 by default; lower min or raise max
                      rule: "(has(self.min) ? self.min : 1) <= (has(self.max) ? self.max : 8)"
                  blockInterval:
                    description: "How often a receiver seals a block. Default: 200ms, and at most half a batch interval."
                    nullable: true
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                    type: string
                  bufferSize:
                    description: "The most uncommitted input that a reader keeps, on its pod's volume. Default: 1Gi."
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                    x-kubernetes-int-or-string: true
                  pod:
                    description: Settings for the readers' pods, which override those of spec.pod.
                    properties:
                      affinity:
                        description: As on a pod, but only towards pods of the job's own namespace.
                        nullable: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      annotations:
                        additionalProperties:
                          type: string
                        description: More annotations for the pods.
                        type: object
                      fsGroup:
                        description: "The group that owns their volumes. Default: 65532."
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      imagePullSecrets:
                        description: Secrets for pulling the image.
                        items:
                          description: >-
                            LocalObjectReference contains enough information to let you locate the
                            referenced object inside the same namespace.
                          properties:
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      labels:
                        additionalProperties:
                          type: string
                        description: More labels for the pods.
                        type: object
                      mounts:
                        description: Secrets, ConfigMaps and claims to mount in every container.
                        items:
                          description: One object of the job's namespace, and where it appears.
                          oneOf:
                          - required:
                            - secret
                          - required:
                            - configMap
                          - required:
                            - claim
                          properties:
                            claim:
                              description: The name of a PersistentVolumeClaim that every pod can mount.
                              type: string
                            configMap:
                              description: The name of a ConfigMap.
                              type: string
                            mountPath:
                              description: An absolute path in the containers.
                              type: string
                            readOnly:
                              description: "Whether a claim is mounted read-only. Default: false."
                              type: boolean
                            secret:
                              description: The name of a Secret.
                              type: string
                          required:
                          - mountPath
                          type: object
                        type: array
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: Labels that a node must have to run the pods.
                        type: object
                      priorityClassName:
                        description: A PriorityClass, other than Kubernetes's own.
                        nullable: true
                        type: string
                      runAsGroup:
                        description: "Their group id. Default: 65532."
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      runAsUser:
                        description: "The user id of the containers. Default: 65532."
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      serviceAccountName:
                        description: The pods' service account. Without it they hold no Kubernetes token.
                        nullable: true
                        type: string
                      tolerations:
                        description: Taints that the pods tolerate.
                        items:
                          description: >-
                            The pod this Toleration is attached to tolerates any taint that matches the
                            triple <key,value,effect> using the matching operator <operator>.
                          properties:
                            effect:
                              description: >-
                                Effect indicates the taint effect to match. Empty means match all taint
                                effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                              type: string
                            key:
                              description: >-
                                Key is the taint key that the toleration applies to. Empty means match all
                                taint keys. If the key is empty, operator must be Exists; this combination means to
                                match all values and all keys.
                              type: string
                            operator:
                              description: >-
                                Operator represents a key's relationship to the value. Valid operators are
                                Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                                that a pod can tolerate all taints of a particular category.
                              type: string
                            tolerationSeconds:
                              description: >-
                                TolerationSeconds represents the period of time the toleration (which must be
                                of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                                default, it is not set, which means tolerate the taint forever (do not evict). Zero
                                and negative values will be treated as 0 (evict immediately) by the system.
                              format: int64
                              type: integer
                            value:
                              description: >-
                                Value is the taint value the toleration matches to. If the operator is Exists,
                                the value should be empty, otherwise just a regular string.
                              type: string
                          type: object
                        type: array
                      topologySpreadConstraints:
                        description: As on a pod.
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                    type: object
                  receiverResources:
                    description: Resources of the receiver container. Its memory budgets follow the limit.
                    properties:
                      limits:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: "What the container may not exceed, such as memory: 512Mi."
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: "What the scheduler reserves, such as cpu: 250m. Default: the chart's jobs values."
                        type: object
                    type: object
                  replicas:
                    default: 1
                    description: "The number of readers; under autoscale, the number to start with. Default: 1."
                    format: int32
                    maximum: 1000.0
                    minimum: 0.0
                    type: integer
                  resources:
                    description: Resources of the executor container. Its memory budgets follow the limit.
                    properties:
                      limits:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: "What the container may not exceed, such as memory: 512Mi."
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                        description: "What the scheduler reserves, such as cpu: 250m. Default: the chart's jobs values."
                        type: object
                    type: object
                  scratch:
                    description: "The volume for buffered input, spills and copies of state. Default: an emptyDir without a bound."
                    nullable: true
                    properties:
                      size:
                        description: What each reader reserves and may use. It must be above bufferSize.
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                        x-kubernetes-int-or-string: true
                      storageClassName:
                        description: "Makes it a claim of this class, which goes with its pod. Default: the node's disk."
                        nullable: true
                        type: string
                    required:
                    - size
                    type: object
                type: object
              reset:
                description: Rewinds the job, restores a snapshot or drops its state, once for each id.
                nullable: true
                properties:
                  dropOutput:
                    description: Sinks whose committed output is given up, where it can never be published.
                    items:
                      type: string
                    type: array
                  from:
                    description: |-
                      Another job's checkpoint.path, to copy state and positions from: those of `snapshot`, or else its last. It is
                      only read.
                    nullable: true
                    type: string
                  id:
                    description: >-
                      Any text that the job has not seen here before. The reset can then stay in the
                      manifest.
                    maxLength: 63
                    minLength: 1
                    type: string
                  snapshot:
                    description: >-
                      A snapshot to go back to, with its state and positions. The output since then
                      is written again.
                    nullable: true
                    type: string
                  startFrom:
                    description: |-
                      Where Kafka, file and generator sources go on from: Earliest, Latest or, for Kafka, a time such as
                      2026-01-31T09:00:00Z. Default: where they are.
                    nullable: true
                    type: string
                  state:
                    description: "What becomes of windows and keyed state. Default: Keep."
                    enum:
                    - Keep
                    - Drop
                    type: string
                required:
                - id
                type: object
                x-kubernetes-validations:
                - message: "would change nothing; set startFrom, snapshot, from, dropOutput or state: Drop"
                  rule: >-
                    has(self.startFrom) || has(self.snapshot) || has(self.from) ||
                    has(self.dropOutput) || has(self.state) && self.state == 'Drop'
              restartNonce:
                description: Any change to it drains and restarts the job.
                x-kubernetes-preserve-unknown-fields: true
              rollout:
                description: How an edit takes effect.
                properties:
                  check:
                    description: |-
                      Whether one pod of an edit proves that it starts and reaches what it needs, before a healthy job is drained.
                      Default: true.
                    type: boolean
                  deadline:
                    description: "How long that check may take, and then the edit's first batch. Default: 5m."
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                    type: string
                  onFailure:
                    description: "Past the deadline, Hold goes on trying the edit, and RollBack runs the earlier spec. Default: Hold."
                    enum:
                    - Hold
                    - RollBack
                    type: string
                type: object
              sinks:
                description: Where results go. A job needs at least one.
                items:
                  description: One connector, and the stream that it writes.
                  oneOf:
                  - required:
                    - console
                  - required:
                    - file
                  - required:
                    - kafka
                  - required:
                    - http
                  - required:
                    - postgres
                  - required:
                    - exec
                  - required:
                    - delta
                  - required:
                    - iceberg
                  properties:
                    avro:
                      description: Settings of the format Avro.
                      nullable: true
                      properties:
                        registry:
                          description: >-
                            The URL of a schema registry. Messages then get Confluent's framing. It may
                            hold user:password@.
                          nullable: true
                          type: string
                        schema:
                          description: |-
                            An Avro schema, as JSON, which is registered if there is a registry. Default: the subject's latest, or else one
                            that is made from the stream's columns.
                          nullable: true
                          type: string
                        subject:
                          description: "The registry's name for the schema. Default: TOPIC-value."
                          nullable: true
                          type: string
                      type: object
                    console:
                      description: "Prints to standard output: a table of the first rows, or every row if a format is given."
                      properties:
                        limit:
                          description: "The rows of each batch that the table shows. Default: 10."
                          format: int32
                          maximum: 100000.0
                          minimum: 0.0
                          type: integer
                      type: object
                    csv:
                      description: Options of the Csv format.
                      nullable: true
                      properties:
                        delimiter:
                          description: "One character. Default: a comma; detected in a file that is read."
                          nullable: true
                          type: string
                        escapeFormulas:
                          description: |-
                            In a sink: puts ' before a text that begins with =, +, - or @, so that a spreadsheet does not run it as a
                            formula. Default: false.
                          nullable: true
                          type: boolean
                        header:
                          description: "Whether each file begins with the column names. Default: true; detected in a file that is read."
                          nullable: true
                          type: boolean
                      type: object
                    delivery:
                      description: |-
                        AtLeastOnce or, for kafka, file and postgres, ExactlyOnce, which needs a checkpoint. Default: ExactlyOnce for a file
                        with a checkpoint and for all three in a job with a changing stream, otherwise AtLeastOnce. delta and iceberg are
                        always ExactlyOnce.
                      enum:
                      - AtLeastOnce
                      - ExactlyOnce
                      - null
                      nullable: true
                      type: string
                    delta:
                      description: >-
                        Appends to a Delta Lake table, exactly once. It needs a checkpoint, and cannot
                        be the deadLetter.
                      properties:
                        options:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: Settings of the object store, such as endpoint, region and access_key_id.
                          type: object
                        partitionBy:
                          description: "The partition columns. Default: those of the table, and none for a new one."
                          items:
                            type: string
                          type: array
                        path:
                          description: >-
                            The table's directory, or its s3://, gs:// or az:// URL. The table is created
                            if it is absent.
                          type: string
                        rollInterval:
                          description: "The longest that rows wait for their commit. Default: 1m."
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                          type: string
                        rollSize:
                          description: "The size of a file at which rows are committed sooner. Default: 128Mi."
                          nullable: true
                          pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                          x-kubernetes-int-or-string: true
                      required:
                      - path
                      type: object
                    exec:
                      description: Hands rows to a long-lived program, one for each executor.
                      properties:
                        command:
                          description: The program and its arguments. No shell reads them.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        timeout:
                          description: "How long it may take over one chunk, before it is started again. Default: 30s."
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                          type: string
                      required:
                      - command
                      type: object
                    file:
                      description: Writes files to a directory or an object store.
                      properties:
                        options:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: Settings of the object store, such as endpoint, region and access_key_id.
                          type: object
                        partitionBy:
                          description: >-
                            Columns that become folders, as in day=2026-01-31/, and are left out of the
                            files.
                          items:
                            type: string
                          type: array
                        path:
                          description: >-
                            A directory, or an s3://, gs:// or az:// URL. Names in it that begin with _ or
                            . are not output.
                          type: string
                        rollInterval:
                          description: "The longest that rows wait for their file. Default: 1m."
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                          type: string
                        rollSize:
                          description: "The amount of waiting rows, before compression, at which files are written sooner. Default: 128Mi."
                          nullable: true
                          pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                          x-kubernetes-int-or-string: true
                      required:
                      - path
                      type: object
                    format:
                      description: |-
                        Json (the default, except on the console), Text (one column), for files Csv or Parquet, or for kafka Avro or
                        Protobuf.
                      enum:
                      - Json
                      - Text
                      - Csv
                      - Parquet
                      - Avro
                      - Protobuf
                      - null
                      nullable: true
                      type: string
                    from:
                      description: The source or step to write.
                      maxLength: 71
                      type: string
                    http:
                      description: POSTs rows to a URL.
                      properties:
                        body:
                          description: "Lines (the default): a row a line. Array: one JSON array. Object: a request for each row."
                          enum:
                          - Lines
                          - Array
                          - Object
                          type: string
                        concurrency:
                          description: "The most requests that one reader has in flight. Default: 4."
                          format: int32
                          maximum: 1024.0
                          minimum: 1.0
                          type: integer
                        errorField:
                          description: |-
                            For a server that reports errors in the JSON of a 2xx answer: the field, as a JSON pointer such as /errors. The
                            records are refused unless it is absent, null, false, 0 or empty.
                          nullable: true
                          type: string
                        headers:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: Headers of every request.
                          type: object
                        maxRecords:
                          description: "The most rows in one request. Default: 500."
                          format: int32
                          minimum: 1.0
                          type: integer
                        maxRequestsPerSecond:
                          description: "The most requests a second, for the whole job. Default: no limit."
                          format: double
                          minimum: 0.001
                          nullable: true
                          type: number
                        timeout:
                          description: "How long a request may take before it is tried again. Default: 30s."
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                          type: string
                        url:
                          description: An http:// or https:// URL.
                          type: string
                      required:
                      - url
                      type: object
                    iceberg:
                      description: >-
                        Appends or upserts to an Iceberg table, exactly once. It needs a checkpoint,
                        and cannot be the deadLetter.
                      properties:
                        catalog:
                          description: The URL of a REST catalog, without /v1.
                          type: string
                        partitionBy:
                          description: |-
                            Columns, or year(t), month(t), day(t), hour(t), bucket(16, id) and truncate(4, name). Default: the table's
                            partitioning, and none for a new one.
                          items:
                            type: string
                          type: array
                        properties:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: >-
                            The catalog's properties, by Iceberg's names, such as warehouse, token,
                            credential and s3.endpoint.
                          type: object
                        rollInterval:
                          description: "The longest that rows wait for their commit. Default: 1m."
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                          type: string
                        rollSize:
                          description: "The size of a file at which rows are committed sooner. Default: 128Mi."
                          nullable: true
                          pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                          x-kubernetes-int-or-string: true
                        table:
                          description: >-
                            As in namespace.name. The table and its namespace are created if they are
                            absent.
                          type: string
                        upsertKey:
                          description: "A row replaces the one with the same values in these columns. Default: rows are appended."
                          items:
                            type: string
                          type: array
                      required:
                      - catalog
                      - table
                      type: object
                    json:
                      description: "For kafka: gives the format Json a schema in a registry."
                      nullable: true
                      properties:
                        registry:
                          description: |-
                            The URL of a schema registry. A JSON Schema of the stream's columns is registered there, and messages get
                            Confluent's framing. It may hold user:password@.
                          type: string
                        subject:
                          description: "The registry's name for the schema. Default: TOPIC-value."
                          nullable: true
                          type: string
                      required:
                      - registry
                      type: object
                    kafka:
                      description: Writes a Kafka topic.
                      properties:
                        auth:
                          description: >-
                            How to log in, other than by a password in properties. security.protocol then
                            defaults to SASL_SSL.
                          nullable: true
                          oneOf:
                          - required:
                            - oauth
                          - required:
                            - awsMskIam
                          - required:
                            - google
                          - required:
                            - passwordFile
                          properties:
                            awsMskIam:
                              description: Amazon MSK's IAM, with the credentials of the AWS_* environment variables.
                              properties:
                                ambientCredentials:
                                  description: "Whether the node's metadata service may be asked for credentials. Default: false."
                                  type: boolean
                                region:
                                  description: The cluster's region, such as eu-west-1.
                                  type: string
                              required:
                              - region
                              type: object
                            google:
                              description: >-
                                Google's Managed Service for Apache Kafka, with the application default
                                credentials.
                              properties:
                                principal:
                                  description: "The e-mail address of the account. Default: the one that the credentials name."
                                  nullable: true
                                  type: string
                              type: object
                            oauth:
                              description: OAUTHBEARER, with tokens from a server or a file.
                              properties:
                                clientId:
                                  description: The client's id.
                                  nullable: true
                                  type: string
                                clientSecret:
                                  description: The client's secret, as in ${SECRET}.
                                  nullable: true
                                  type: string
                                clientSecretFile:
                                  description: "In place of clientSecret: a file that holds it, which a mounted Secret can rotate."
                                  nullable: true
                                  type: string
                                extensions:
                                  additionalProperties:
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: >-
                                    SASL extensions to send with the token, such as Confluent Cloud's
                                    logicalCluster and identityPoolId.
                                  type: object
                                scope:
                                  description: The scopes to ask for, with spaces between them.
                                  nullable: true
                                  type: string
                                tokenFile:
                                  description: "In place of all those: a file that holds a token, and that something else renews."
                                  nullable: true
                                  type: string
                                tokenUrl:
                                  description: The endpoint that gives tokens for client credentials.
                                  nullable: true
                                  type: string
                              type: object
                            passwordFile:
                              description: >-
                                A file that holds sasl.password. It is read at each login, so a mounted Secret
                                can rotate it.
                              type: string
                          type: object
                        brokers:
                          description: Bootstrap servers, each as host:port.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        headersColumn:
                          description: A MAP column that gives the message's headers, and is left out of its value.
                          nullable: true
                          type: string
                        key:
                          description: "The column to use as the message key. Default: no key."
                          nullable: true
                          type: string
                        properties:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: Client settings, by librdkafka's names.
                          type: object
                        timestampColumn:
                          description: "A TIMESTAMP column that gives the message's time, and is left out of its value. Default: when it is sent."
                          nullable: true
                          type: string
                        topic:
                          description: The topic to write. It must exist.
                          type: string
                        topicColumn:
                          description: >-
                            A STRING column that names each row's topic, and is left out of its value. A
                            null stands for topic.
                          nullable: true
                          type: string
                      required:
                      - brokers
                      - topic
                      type: object
                    name:
                      description: The sink's name in metrics and messages.
                      maxLength: 63
                      pattern: ^[A-Za-z_][A-Za-z0-9_-]*$
                      type: string
                    postgres:
                      description: Inserts or upserts rows into a PostgreSQL table.
                      properties:
                        table:
                          description: >-
                            The table, perhaps with its schema. It must exist, and have a column for each
                            of the stream's.
                          type: string
                        upsertKey:
                          description: "Columns with a unique index. A row replaces the one with the same values there. Default: rows are inserted."
                          items:
                            type: string
                          type: array
                        url:
                          description: As in postgres://user:${PASSWORD}@host/database?sslmode=verify-full.
                          type: string
                      required:
                      - table
                      - url
                      type: object
                    protobuf:
                      description: Settings of the format Protobuf.
                      nullable: true
                      properties:
                        message:
                          description: The name of a message in the schema. It may be left out if there is only one.
                          nullable: true
                          type: string
                        registry:
                          description: >-
                            The URL of a schema registry. Messages then get Confluent's framing. It may
                            hold user:password@.
                          nullable: true
                          type: string
                        schema:
                          description: |-
                            The text of a .proto file, which is registered if there is a registry. Default: the subject's latest, or else one
                            that is made from the stream's columns.
                          nullable: true
                          type: string
                        subject:
                          description: "The registry's name for the schema. Default: TOPIC-value."
                          nullable: true
                          type: string
                      type: object
                  required:
                  - from
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      only kafka, file, postgres, delta and iceberg can be ExactlyOnce; use
                      AtLeastOnce
                    rule: "!has(self.delivery) || self.delivery != 'ExactlyOnce' || has(self.kafka) || has(self.file) || has(self.postgres) || has(self.delta) || has(self.iceberg)"
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: a name is used twice; choose another
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              snapshot:
                description: Takes a snapshot of this name, unless there is one, with no restart.
                nullable: true
                type: string
              snapshots:
                description: >-
                  Snapshots by the clock. One named before-GENERATION is taken at each edit in
                  any case.
                properties:
                  delete:
                    description: The names of snapshots to delete, of any kind.
                    items:
                      type: string
                    type: array
                  every:
                    description: "How often one is taken, named as in at-20260131-090000. Default: never."
                    nullable: true
                    pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                    type: string
                  keep:
                    description: "How many of those are kept. Default: 3."
                    format: uint32
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                type: object
              sources:
                description: Where records come from. Each source is a table in SQL.
                items:
                  description: One connector, and how its records decode.
                  oneOf:
                  - required:
                    - kafka
                  - required:
                    - pubsub
                  - required:
                    - socket
                  - required:
                    - exec
                  - required:
                    - file
                  - required:
                    - generator
                  properties:
                    avro:
                      description: Settings of the format Avro.
                      nullable: true
                      properties:
                        registry:
                          description: >-
                            The URL of a schema registry, for messages with Confluent's framing. It may
                            hold user:password@.
                          nullable: true
                          type: string
                        schema:
                          description: |-
                            An Avro schema, as JSON. Alone, it is the one that messages are written with. Beside registry, or for files, it
                            gives defaults and aliases for the fields that their schemas lack.
                          nullable: true
                          type: string
                      type: object
                    changes:
                      description: |-
                        Makes it a changing stream, whose schema is that of a row. Upsert: a record replaces its key's row, and a tombstone
                        deletes it. Debezium: a record is one of its change events.
                      enum:
                      - Debezium
                      - Upsert
                      - null
                      nullable: true
                      type: string
                    csv:
                      description: Settings of the format Csv.
                      nullable: true
                      properties:
                        delimiter:
                          description: "One character. Default: a comma; detected in a file that is read."
                          nullable: true
                          type: string
                        escapeFormulas:
                          description: |-
                            In a sink: puts ' before a text that begins with =, +, - or @, so that a spreadsheet does not run it as a
                            formula. Default: false.
                          nullable: true
                          type: boolean
                        header:
                          description: "Whether each file begins with the column names. Default: true; detected in a file that is read."
                          nullable: true
                          type: boolean
                      type: object
                    encoding:
                      description: |-
                        For text files: a WHATWG label, such as windows-1252 or shift_jis. A byte-order mark outranks it. Default: UTF-8
                        or UTF-16.
                      nullable: true
                      type: string
                    exec:
                      description: Runs a program in the receiver. Each line that it prints is a record.
                      properties:
                        command:
                          description: >-
                            The program and its arguments. No shell reads them. It is started again
                            whenever it ends.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        instances:
                          description: "How many of it the job runs. Each finds its number, from 0, in WEIR_INSTANCE. Default: 1."
                          format: int32
                          maximum: 256.0
                          minimum: 1.0
                          type: integer
                      required:
                      - command
                      type: object
                    file:
                      description: Reads files, local or in an object store, and picks up new ones.
                      properties:
                        options:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: Settings of the object store, as in checkpoint.options.
                          type: object
                        path:
                          description: |-
                            A file, a directory or a glob: local, or an s3://, gs:// or az:// URL. On a cluster, mount local files
                            through pod.mounts.
                          type: string
                      required:
                      - path
                      type: object
                    format:
                      description: |-
                        How a record decodes: Json (one object), Text (the one column value), Csv, Avro, Protobuf (messages) or
                        Parquet (files).
                      enum:
                      - Json
                      - Text
                      - Csv
                      - Avro
                      - Parquet
                      - Protobuf
                      - null
                      nullable: true
                      type: string
                    generator:
                      description: >-
                        Makes rows of id BIGINT, from 0, and time TIMESTAMP. It takes no format or
                        schema.
                      properties:
                        count:
                          description: "How many rows to make in all. Default: no end."
                          format: int64
                          minimum: 0.0
                          nullable: true
                          type: integer
                        rate:
                          description: "Rows that fall due each second, for the whole job. Default: all are due at once."
                          format: double
                          nullable: true
                          type: number
                          x-kubernetes-validations:
                          - message: must be from 0.001 to 1e12 records a second; remove it for no limit
                            rule: self >= 0.001 && self <= 1e12
                      type: object
                    idleTimeout:
                      description: |-
                        For steps with eventTime: how long a quiet partition holds the watermark back, as a duration or Never. With a
                        duration, the watermark follows the clock once all partitions are idle. Default: a partition is idle after 10s
                        while others flow, and a source that is silent as a whole holds the watermark.
                      nullable: true
                      pattern: ^(Never|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                      type: string
                    kafka:
                      description: Reads Kafka topics.
                      properties:
                        auth:
                          description: >-
                            How to log in, other than by a password in properties. security.protocol then
                            defaults to SASL_SSL.
                          nullable: true
                          oneOf:
                          - required:
                            - oauth
                          - required:
                            - awsMskIam
                          - required:
                            - google
                          - required:
                            - passwordFile
                          properties:
                            awsMskIam:
                              description: Amazon MSK's IAM, with the credentials of the AWS_* environment variables.
                              properties:
                                ambientCredentials:
                                  description: "Whether the node's metadata service may be asked for credentials. Default: false."
                                  type: boolean
                                region:
                                  description: The cluster's region, such as eu-west-1.
                                  type: string
                              required:
                              - region
                              type: object
                            google:
                              description: >-
                                Google's Managed Service for Apache Kafka, with the application default
                                credentials.
                              properties:
                                principal:
                                  description: "The e-mail address of the account. Default: the one that the credentials name."
                                  nullable: true
                                  type: string
                              type: object
                            oauth:
                              description: OAUTHBEARER, with tokens from a server or a file.
                              properties:
                                clientId:
                                  description: The client's id.
                                  nullable: true
                                  type: string
                                clientSecret:
                                  description: The client's secret, as in ${SECRET}.
                                  nullable: true
                                  type: string
                                clientSecretFile:
                                  description: "In place of clientSecret: a file that holds it, which a mounted Secret can rotate."
                                  nullable: true
                                  type: string
                                extensions:
                                  additionalProperties:
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: >-
                                    SASL extensions to send with the token, such as Confluent Cloud's
                                    logicalCluster and identityPoolId.
                                  type: object
                                scope:
                                  description: The scopes to ask for, with spaces between them.
                                  nullable: true
                                  type: string
                                tokenFile:
                                  description: "In place of all those: a file that holds a token, and that something else renews."
                                  nullable: true
                                  type: string
                                tokenUrl:
                                  description: The endpoint that gives tokens for client credentials.
                                  nullable: true
                                  type: string
                              type: object
                            passwordFile:
                              description: >-
                                A file that holds sasl.password. It is read at each login, so a mounted Secret
                                can rotate it.
                              type: string
                          type: object
                        brokers:
                          description: Bootstrap servers, each as host:port.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        endAt:
                          description: |-
                            Where a backfill ends: before a time such as 2026-02-01T00:00:00Z, or at Latest, the ends that its first start
                            finds. A job whose sources have all ended is Completed.
                          nullable: true
                          type: string
                        fetch:
                          description: >-
                            How much is fetched at a time. The defaults follow the memory limit; weir
                            explain shows the result.
                          properties:
                            maxBytes:
                              description: The most compressed bytes in one broker's answer.
                              nullable: true
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                              x-kubernetes-int-or-string: true
                            maxPartitionBytes:
                              description: >-
                                The most compressed bytes of one partition in one answer. A larger batch of
                                records still comes.
                              nullable: true
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                              x-kubernetes-int-or-string: true
                            maxPollRecords:
                              description: "The most records that are taken from the client in one run. Default: 8192."
                              format: int32
                              minimum: 1.0
                              nullable: true
                              type: integer
                            maxWait:
                              description: "The longest that a broker holds a fetch. Default: a quarter of a batch interval, up to 500ms (20ms in Direct mode)."
                              nullable: true
                              pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                              type: string
                            minBytes:
                              description: "A broker answers once it has this much, or after maxWait. Default: 1."
                              nullable: true
                              pattern: ^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$
                              x-kubernetes-int-or-string: true
                          type: object
                        group:
                          description: "The group whose offsets show the job's progress. Default: weir.NAMESPACE.NAME."
                          nullable: true
                          type: string
                        maxRatePerPartition:
                          description: "In Direct mode, the most records a second from one partition. Default: no limit."
                          format: double
                          nullable: true
                          type: number
                          x-kubernetes-validations:
                          - message: must be from 0.001 to 1e12 records a second; remove it for no limit
                            rule: self >= 0.001 && self <= 1e12
                        mode:
                          description: |-
                            Receiver (the default): a sidecar of each reader consumes under a rate limit. Direct: the executors
                            fetch the ranges that the driver chooses, and there is no sidecar.
                          enum:
                          - Receiver
                          - Direct
                          type: string
                        onDataLoss:
                          description: "When the records at the job's position are gone: Fail (the default), or Continue with what is there."
                          enum:
                          - Fail
                          - Continue
                          type: string
                        properties:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: Client settings, by librdkafka's names.
                          type: object
                        startFrom:
                          description: |-
                            Where to begin when neither a checkpoint nor the group has a position: Latest (the default), Earliest, or a
                            time such as 2026-01-31T09:00:00Z.
                          nullable: true
                          type: string
                        topicPattern:
                          description: "In place of topics: a regular expression over whole names. A topic that appears later is read from its beginning."
                          nullable: true
                          type: string
                        topics:
                          description: The topics to read.
                          items:
                            type: string
                          minItems: 1
                          type: array
                      required:
                      - brokers
                      type: object
                      x-kubernetes-validations:
                      - message: set either topics or topicPattern
                        rule: has(self.topics) != has(self.topicPattern)
                      - message: "maxRatePerPartition needs mode: Direct; set that, or use backpressure.maxRate"
                        rule: "!has(self.maxRatePerPartition) || has(self.mode) && self.mode == 'Direct'"
                    key:
                      description: "With changes: the columns that tell one row from another. With keyFormat alone: those that a message's key gives."
                      items:
                        type: string
                      type: array
                    keyFormat:
                      description: |-
                        How the key of a Kafka message gives the columns of key, or else the column _key: Text (one column), Json, or with
                        a registry, Avro or Protobuf. With changes, by default an object is JSON, a key with a registry's framing has the
                        source's format, and any other is Text.
                      enum:
                      - Text
                      - Json
                      - Avro
                      - Protobuf
                      - null
                      nullable: true
                      type: string
                    name:
                      description: The table name under which steps and sinks find the records.
                      maxLength: 63
                      pattern: ^[A-Za-z_][A-Za-z0-9_-]*$
                      type: string
                    protobuf:
                      description: Settings of the format Protobuf.
                      nullable: true
                      properties:
                        message:
                          description: The name of a message in schema. It may be left out if there is only one.
                          nullable: true
                          type: string
                        registry:
                          description: >-
                            The URL of a schema registry, for messages with Confluent's framing. It may
                            hold user:password@.
                          nullable: true
                          type: string
                        schema:
                          description: "In place of registry: the text of a .proto file, for messages without framing."
                          nullable: true
                          type: string
                      type: object
                    pubsub:
                      description: Pulls a Google Pub/Sub subscription.
                      properties:
                        endpoint:
                          description: |-
                            A regional or private endpoint. One with http://, or on this machine, is an emulator, and gets no credentials.
                            Default: PUBSUB_EMULATOR_HOST, or else Google's.
                          nullable: true
                          type: string
                        project:
                          description: The subscription's project.
                          type: string
                        subscription:
                          description: The subscription's id. It must exist.
                          type: string
                      required:
                      - project
                      - subscription
                      type: object
                    schema:
                      description: |-
                        SQL columns, as in "id BIGINT, tags ARRAY<STRING>". With Kafka or Pub/Sub, the names _key, _timestamp, _topic,
                        _partition, _offset, _id and _headers get that part of the message.
                      nullable: true
                      type: string
                    socket:
                      description: Connects to a TCP server and reads lines.
                      properties:
                        address:
                          description: The server, as host:port.
                          type: string
                        instances:
                          description: "How many connections the job opens. Default: 1."
                          format: int32
                          maximum: 256.0
                          minimum: 1.0
                          type: integer
                      required:
                      - address
                      type: object
                    timestamps:
                      description: How times are written, where that is not ISO 8601 or Unix seconds in UTC.
                      nullable: true
                      properties:
                        pattern:
                          description: >-
                            How a TIMESTAMP or DATE is spelled, in Java's letters (dd/MM/yyyy HH:mm) or in
                            % codes. ISO 8601 is still read.
                          nullable: true
                          type: string
                        timeZone:
                          description: "The zone of a time that names none, such as Europe/Berlin or +01:00. Default: UTC."
                          nullable: true
                          type: string
                        unit:
                          description: "What a number in a TIMESTAMP column counts since 1970: Seconds (the default), Millis, Micros or Nanos."
                          enum:
                          - Seconds
                          - Millis
                          - Micros
                          - Nanos
                          - null
                          nullable: true
                          type: string
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: "a generator takes no format, and any other source needs one: Json, Text, Csv, Avro, Protobuf or Parquet"
                    rule: has(self.generator) != has(self.format)
                  - message: Parquet is for files; use another format
                    rule: "!has(self.format) || self.format != 'Parquet' || has(self.file)"
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: a name is used twice; choose another
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              sparkConf:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: |-
                  Spark's spark.streaming.* keys for backpressure, rates, blocks and the write-ahead log, which set the fields
                  that they stand for. A key with no effect here is explained in the condition Valid.
                type: object
              steps:
                description: >-
                  Queries over the sources, tables and earlier steps, run once for each batch or
                  window.
                items:
                  description: A query or a program that makes a new stream.
                  oneOf:
                  - required:
                    - sql
                  - required:
                    - exec
                  properties:
                    continuous:
                      description: |-
                        The query then sees every row so far, or the present rows of a changing stream, and gives the changes of its
                        result.
                      nullable: true
                      properties:
                        eventTime:
                          description: |-
                            A TIMESTAMP column of each stream that the step reads, for OVER (... ORDER BY that) and for JOIN ... FOR
                            SYSTEM_TIME AS OF that. Each row then comes out once, as a plain row, when the watermark passes it.
                          nullable: true
                          type: string
                        lateness:
                          description: "How far a row's eventTime may lie behind the latest of its partition. Default: 0s."
                          nullable: true
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                          type: string
                        retention:
                          description: "State that has not changed for this long may be forgotten. Default: never."
                          nullable: true
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                          type: string
                      type: object
                    exec:
                      description: A long-lived program, one for each executor, that maps rows to rows.
                      properties:
                        command:
                          description: The program and its arguments. No shell reads them.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        format:
                          description: "Json (the default): a chunk is JSON lines, and an empty line. Arrow: a chunk is a whole Arrow IPC stream."
                          enum:
                          - Json
                          - Arrow
                          - null
                          nullable: true
                          type: string
                        from:
                          description: The stream whose rows it gets.
                          type: string
                        schema:
                          description: The columns of the rows that it answers with.
                          type: string
                        timeout:
                          description: "How long it may take over one chunk. Default: 30s."
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                          type: string
                      required:
                      - command
                      - from
                      - schema
                      type: object
                    name:
                      description: >-
                        The table name under which later steps and sinks find the result. Stored state
                        follows it.
                      maxLength: 63
                      pattern: ^[A-Za-z_][A-Za-z0-9_-]*$
                      type: string
                    sql:
                      description: One SELECT, in the job's dialect, over sources, tables and earlier steps.
                      maxLength: 65536
                      type: string
                    state:
                      description: "The query then also reads the table state: its own earlier result."
                      nullable: true
                      properties:
                        eventTime:
                          description: |-
                            A TIMESTAMP column of each stream that the step reads. Rows then wait until the watermark passes them, and
                            timeout is counted in their time. Default: in batch time.
                          nullable: true
                          type: string
                        key:
                          description: The columns that tell one row of the state from another.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        lateness:
                          description: "How far a row's eventTime may lie behind the latest of its partition. Default: 0s."
                          nullable: true
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                          type: string
                        schema:
                          description: >-
                            The columns of the state, and so of the step's result, as in "user STRING,
                            total BIGINT".
                          type: string
                        scope:
                          description: |-
                            BatchKeys (the default): state holds the keys that are in this batch, and the result replaces those.
                            AllKeys: state holds every key, and the result replaces all. A key that the result leaves out is dropped.
                          enum:
                          - BatchKeys
                          - AllKeys
                          type: string
                        timeout:
                          description: "A key with no input for this long moves to the stream STEP_expired. Default: never."
                          nullable: true
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                          type: string
                      required:
                      - key
                      - schema
                      type: object
                      x-kubernetes-validations:
                      - message: lateness needs eventTime
                        rule: "!has(self.lateness) || has(self.eventTime)"
                    window:
                      description: Each stream that the query reads then holds its last batches, and not only one.
                      nullable: true
                      properties:
                        emit:
                          description: |-
                            All (the default): each window gives its whole result. New: a join gives each match of rows within length of
                            each other once, in the batch that completes it. Updates: with eventTime, the result is a changing stream, in
                            which open windows show their rows so far.
                          enum:
                          - All
                          - New
                          - Updates
                          - null
                          nullable: true
                          type: string
                        eventTime:
                          description: |-
                            A TIMESTAMP column of each stream that the step reads. Rows are then placed by it, and a window runs once, when
                            the watermark passes its end. Default: rows are placed by their batch's time.
                          nullable: true
                          type: string
                        gap:
                          description: |-
                            Sessions, in place of length, for each group of the query's GROUP BY. Rows at most this far apart share one, which
                            ends this long after its last. Needs eventTime.
                          nullable: true
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                          type: string
                        lateness:
                          description: "How far a row's eventTime may lie behind the latest of its partition. Default: 0s."
                          nullable: true
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                          type: string
                        length:
                          description: |-
                            How far back the window reaches. Without eventTime, a multiple of the slide of the streams that it reads.
                            Required, unless there is a gap.
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                          type: string
                        slide:
                          description: "The step runs at multiples of this. Default: length."
                          nullable: true
                          pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                          type: string
                        timeZone:
                          description: |-
                            A zone such as Europe/Paris, whose clock the windows follow. Needs eventTime, and a length and a slide of whole
                            hours. Default: UTC.
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: lateness needs eventTime
                        rule: "!has(self.lateness) || has(self.eventTime)"
                      - message: needs either length or gap
                        rule: has(self.length) != has(self.gap)
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: has window and state; put the window in one step, and the state in the next
                    rule: "!has(self.window) || !has(self.state)"
                  - message: a window or state needs sql, not exec
                    rule: "!has(self.exec) || !has(self.window) && !has(self.state)"
                maxItems: 100
                type: array
                x-kubernetes-validations:
                - message: a name is used twice; choose another
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
              suspend:
                description: "With true, the job drains, commits and removes its pods. With false it resumes. Default: false."
                type: boolean
              tables:
                description: Static data to join with. Each is a table in SQL.
                items:
                  description: Static data to join with.
                  oneOf:
                  - required:
                    - file
                  - required:
                    - inline
                  - required:
                    - postgres
                  properties:
                    csv:
                      description: Settings of the format Csv. What is not set is detected.
                      nullable: true
                      properties:
                        delimiter:
                          description: "One character. Default: a comma; detected in a file that is read."
                          nullable: true
                          type: string
                        escapeFormulas:
                          description: |-
                            In a sink: puts ' before a text that begins with =, +, - or @, so that a spreadsheet does not run it as a
                            formula. Default: false.
                          nullable: true
                          type: boolean
                        header:
                          description: "Whether each file begins with the column names. Default: true; detected in a file that is read."
                          nullable: true
                          type: boolean
                      type: object
                    encoding:
                      description: |-
                        For text files: a WHATWG label, such as windows-1252 or shift_jis. A byte-order mark outranks it. Default: UTF-8
                        or UTF-16.
                      nullable: true
                      type: string
                    file:
                      description: Reads the rows from files.
                      properties:
                        options:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: Settings of the object store, as in checkpoint.options.
                          type: object
                        path:
                          description: |-
                            A file, a directory or a glob: local, or an s3://, gs:// or az:// URL. On a cluster, mount local files
                            through pod.mounts.
                          type: string
                      required:
                      - path
                      type: object
                    format:
                      description: How the data decodes.
                      enum:
                      - Json
                      - Text
                      - Csv
                      - Avro
                      - Parquet
                      - Protobuf
                      - null
                      nullable: true
                      type: string
                    inline:
                      description: The rows themselves, as the text of a file.
                      type: string
                    name:
                      description: The name under which steps find the rows.
                      maxLength: 63
                      pattern: ^[A-Za-z_][A-Za-z0-9_-]*$
                      type: string
                    postgres:
                      description: Reads the rows with a query. It takes no format.
                      properties:
                        query:
                          description: A SELECT that gives the schema's columns. It runs in a read-only transaction.
                          type: string
                        url:
                          description: As in postgres://user:${PASSWORD}@host/database?sslmode=verify-full.
                          type: string
                      required:
                      - query
                      - url
                      type: object
                    refresh:
                      description: "How often the table is loaded again. Default: never."
                      nullable: true
                      pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$
                      type: string
                    schema:
                      description: SQL columns, as in "id BIGINT, name STRING".
                      nullable: true
                      type: string
                    timestamps:
                      description: How times are written, where that is not ISO 8601 or Unix seconds in UTC.
                      nullable: true
                      properties:
                        pattern:
                          description: >-
                            How a TIMESTAMP or DATE is spelled, in Java's letters (dd/MM/yyyy HH:mm) or in
                            % codes. ISO 8601 is still read.
                          nullable: true
                          type: string
                        timeZone:
                          description: "The zone of a time that names none, such as Europe/Berlin or +01:00. Default: UTC."
                          nullable: true
                          type: string
                        unit:
                          description: "What a number in a TIMESTAMP column counts since 1970: Seconds (the default), Millis, Micros or Nanos."
                          enum:
                          - Seconds
                          - Millis
                          - Micros
                          - Nanos
                          - null
                          nullable: true
                          type: string
                      type: object
                  required:
                  - name
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-validations:
                - message: a name is used twice; choose another
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
            required:
            - sources
            - sinks
            type: object
            x-kubernetes-validations:
            - message: a sink's `from` names no source or step; correct it
              rule: >-
                self.sinks.all(k, self.sources.exists(s, s.name == k.from) ||
                k.from.endsWith('_expired') || k.from.endsWith('_changes') || has(self.steps) &&
                self.steps.exists(s, s.name == k.from))
            - message: a step has the name of a source or a table; choose another
              rule: "!has(self.steps) || self.steps.all(p, self.sources.all(s, s.name != p.name) && (!has(self.tables) || self.tables.all(t, t.name != p.name)))"
            - message: ExactlyOnce needs a checkpoint; set spec.checkpoint.path
              rule: >-
                has(self.checkpoint) || self.sinks.all(k, !has(k.delivery) || k.delivery !=
                'ExactlyOnce')
            - message: >-
                a window or state needs a checkpoint to survive a restart; set
                spec.checkpoint.path
              rule: >-
                has(self.checkpoint) || !has(self.steps) || self.steps.all(s, !has(s.window) &&
                !has(s.state))
          status:
            description: The job as the operator last saw it.
            nullable: true
            properties:
              backlog:
                description: Records that wait to be processed. Absent where the sources cannot tell.
                format: int64
                nullable: true
                type: integer
              conditions:
                description: |-
                  Valid, Ready (batches are completing), Backpressured and ScalingLimited. EditPending, Restored,
                  WatermarkHeld, StateIncomplete, StateDropped, PrometheusUnavailable and Completed are there only while they are true.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              desiredReaders:
                description: The readers that the spec or the autoscaler asks for.
                format: int32
                type: integer
              image:
                description: >-
                  The image of the job's pods. An upgrade of the operator leaves it alone until
                  the job next restarts.
                nullable: true
                type: string
              imagePullPolicy:
                description: The pull policy that goes with it.
                nullable: true
                type: string
              inputRate:
                description: Records processed each second, over the last few batches.
                format: int64
                nullable: true
                type: integer
              lastReaders:
                description: The readers that a suspended job had, with which the autoscaler resumes it.
                format: int32
                nullable: true
                type: integer
              limitedBy:
                description: |-
                  What keeps the job from going faster: Source (it keeps up, or fetching is slow), CPU, Sink, Store, MaxRate, FixedCost,
                  Partitions or MaxReaders. The conditions Backpressured and ScalingLimited say more.
                nullable: true
                type: string
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                nullable: true
                type: integer
              phase:
                description: |-
                  Pending, Running, Suspended, Failed or, for a backfill, Completed. A failed job tries again with backoff, and on any
                  edit.
                enum:
                - Pending
                - Running
                - Suspended
                - Failed
                - Completed
                type: string
              rateLimit:
                description: Records that the job may take each second, over all sources and readers.
                format: int64
                nullable: true
                type: integer
              readers:
                description: The readers that are ready.
                format: int32
                type: integer
              rollout:
                description: An edit that has not completed a batch yet. The condition EditPending says more.
                nullable: true
                properties:
                  fingerprint:
                    description: Names the version of the spec.
                    type: string
                  since:
                    description: When that stage began.
                    format: date-time
                    type: string
                  stage:
                    description: >-
                      Checking while the earlier spec runs on, Proving once this one is in effect, or
                      RolledBack.
                    enum:
                    - Checking
                    - Proving
                    - RolledBack
                    type: string
                  wasHealthy:
                    description: >-
                      Whether the job was healthy before the edit, so that there is a spec to roll
                      back to.
                    type: boolean
                required:
                - fingerprint
                - since
                - stage
                - wasHealthy
                type: object
              scaling:
                description: The autoscaler's last five changes, oldest first.
                items:
                  properties:
                    from:
                      description: The readers before it.
                      format: int32
                      type: integer
                    reason:
                      description: Why.
                      type: string
                    time:
                      description: When it was decided.
                      format: date-time
                      type: string
                    to:
                      description: The readers after it.
                      format: int32
                      type: integer
                  required:
                  - from
                  - reason
                  - time
                  - to
                  type: object
                type: array
              schedulingDelay:
                description: The time from a batch's tick to its start.
                nullable: true
                type: string
              selector:
                description: The label selector of the reader pods, for the scale subresource.
                type: string
              snapshots:
                description: The snapshots in the checkpoint, oldest first.
                items:
                  properties:
                    name:
                      description: What reset.snapshot takes.
                      type: string
                    time:
                      description: When it was taken.
                      type: string
                  required:
                  - name
                  - time
                  type: object
                type: array
            type: object
        required:
        - spec
        title: StreamingJob
        type: object
        x-kubernetes-validations:
        - message: "metadata.name: use up to 56 lower-case letters, digits and inner dashes, and begin with a letter"
          rule: >-
            self.metadata.name.size() <= 56 &&
            self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.readers.replicas
        statusReplicasPath: .status.readers
      status: {}
