//! The job's pods. Doc comments here are what `kubectl explain` shows.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::api::core::v1::{LocalObjectReference, Toleration};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ByteSize, Scalar, Span};

/// Where pods mount the job's own manifest.
pub const JOB_MOUNT: &str = "/etc/weir";
/// Where pods mount the key by which they know each other.
pub const TLS_MOUNT: &str = "/etc/weir-tls";
/// Where pods mount their scratch volume.
pub const SCRATCH_MOUNT: &str = "/var/lib/weir";

/// A reader is one executor and, where a source needs it, one receiver sidecar.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Readers {
    /// The number of readers; under autoscale, the number to start with. Default: 1.
    #[schemars(range(min = 0, max = 1000))]
    pub replicas: i32,
    /// Lets the operator choose the number of readers. Default: off.
    pub autoscale: Option<Autoscale>,
    /// The most uncommitted input that a reader keeps, on its pod's volume. Default: 1Gi.
    pub buffer_size: ByteSize,
    /// How often a receiver seals a block. Default: 200ms, and at most half a batch interval.
    pub block_interval: Option<Span>,
    /// Resources of the executor container. Its memory budgets follow the limit.
    pub resources: Resources,
    /// Resources of the receiver container. Its memory budgets follow the limit.
    pub receiver_resources: Resources,
    /// The volume for buffered input, spills and copies of state. Default: an emptyDir without a bound.
    pub scratch: Option<Scratch>,
    /// Settings for the readers' pods, which override those of spec.pod.
    pub pod: PodOptions,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scratch {
    /// What each reader reserves and may use. It must be above bufferSize.
    pub size: ByteSize,
    /// Makes it a claim of this class, which goes with its pod. Default: the node's disk.
    pub storage_class_name: Option<String>,
}

impl Default for Readers {
    fn default() -> Self {
        Self {
            replicas: 1,
            autoscale: None,
            buffer_size: ByteSize::mebibytes(1024),
            block_interval: None,
            resources: Resources::default(),
            receiver_resources: Resources::default(),
            scratch: None,
            pod: PodOptions::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Autoscale {
    /// The fewest readers. With 0, all go while the job has no work. Default: 1.
    #[schemars(range(min = 0, max = 1000))]
    pub min: i32,
    /// The most readers. Default: 8.
    #[schemars(range(min = 1, max = 1000))]
    pub max: i32,
    /// A longer scheduling delay calls for more readers. Default: one batch interval.
    pub target_scheduling_delay: Option<Span>,
    /// The time in which a backlog should be cleared. Default: 5m.
    pub catch_up: Span,
    /// How long the job must be short of readers before some are added. Default: 15s.
    pub scale_up_after: Span,
    /// How long the job must run unthrottled before readers are removed. Default: 5m.
    pub scale_down_after: Span,
    /// With min: 0, how long the job must have no work before its readers go. Default: 5m.
    pub idle_after: Span,
}

impl Default for Autoscale {
    fn default() -> Self {
        Self {
            min: 1,
            max: 8,
            target_scheduling_delay: None,
            catch_up: Span::seconds(300),
            scale_up_after: Span::seconds(15),
            scale_down_after: Span::seconds(300),
            idle_after: Span::seconds(300),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Driver {
    /// Resources of the driver container.
    pub resources: Resources,
    /// Settings for the driver's pod, which override those of spec.pod.
    pub pod: PodOptions,
}

/// As on a container.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    /// What the scheduler reserves, such as cpu: 250m. Default: the chart's jobs values.
    pub requests: BTreeMap<String, Scalar>,
    /// What the container may not exceed, such as memory: 512Mi.
    pub limits: BTreeMap<String, Scalar>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodOptions {
    /// More labels for the pods.
    pub labels: BTreeMap<String, String>,
    /// More annotations for the pods.
    pub annotations: BTreeMap<String, String>,
    /// The pods' service account. Without it they hold no Kubernetes token.
    pub service_account_name: Option<String>,
    /// Labels that a node must have to run the pods.
    pub node_selector: BTreeMap<String, String>,
    /// Taints that the pods tolerate.
    pub tolerations: Vec<Toleration>,
    /// Secrets for pulling the image.
    pub image_pull_secrets: Vec<LocalObjectReference>,
    /// Secrets, ConfigMaps and claims to mount in every container.
    pub mounts: Vec<Mount>,
    /// As on a pod, but only towards pods of the job's own namespace.
    pub affinity: Option<Verbatim>,
    /// As on a pod.
    pub topology_spread_constraints: Vec<Verbatim>,
    /// A PriorityClass, other than Kubernetes's own.
    pub priority_class_name: Option<String>,
    /// The user id of the containers. Default: 65532.
    #[schemars(range(min = 1))]
    pub run_as_user: Option<i32>,
    /// Their group id. Default: 65532.
    #[schemars(range(min = 1))]
    pub run_as_group: Option<i32>,
    /// The group that owns their volumes. Default: 65532.
    #[schemars(range(min = 1))]
    pub fs_group: Option<i32>,
}

impl PodOptions {
    /// These, under `over`. Maps and mounts add up, and any other setting replaces.
    pub fn under(self, over: &Self) -> Self {
        fn list<T>(base: Vec<T>, over: Vec<T>) -> Vec<T> {
            if over.is_empty() { base } else { over }
        }
        let over = over.clone();
        Self {
            labels: self.labels.into_iter().chain(over.labels).collect(),
            annotations: self.annotations.into_iter().chain(over.annotations).collect(),
            service_account_name: over.service_account_name.or(self.service_account_name),
            node_selector: self.node_selector.into_iter().chain(over.node_selector).collect(),
            tolerations: list(self.tolerations, over.tolerations),
            image_pull_secrets: list(self.image_pull_secrets, over.image_pull_secrets),
            mounts: [self.mounts, over.mounts].concat(),
            affinity: over.affinity.or(self.affinity),
            topology_spread_constraints: list(self.topology_spread_constraints, over.topology_spread_constraints),
            priority_class_name: over.priority_class_name.or(self.priority_class_name),
            run_as_user: over.run_as_user.or(self.run_as_user),
            run_as_group: over.run_as_group.or(self.run_as_group),
            fs_group: over.fs_group.or(self.fs_group),
        }
    }
}

/// One of Kubernetes's own objects, whose schema would make the CRD too large to apply. The checks hold it to that.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Verbatim(pub Value);

impl JsonSchema for Verbatim {
    fn schema_name() -> Cow<'static, str> {
        "Verbatim".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

/// One object of the job's namespace, and where it appears.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    /// An absolute path in the containers.
    pub mount_path: String,
    #[serde(flatten)]
    pub volume: MountedVolume,
    /// Whether a claim is mounted read-only. Default: false.
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum MountedVolume {
    /// The name of a Secret.
    Secret(String),
    /// The name of a ConfigMap.
    ConfigMap(String),
    /// The name of a PersistentVolumeClaim that every pod can mount.
    Claim(String),
}
