<!-- Some POMs name other repositories than Maven Central. -->
<settings><mirrors>
  <mirror><id>none</id><mirrorOf>*,!central</mirrorOf><url>file:///dev/null</url><blocked>true</blocked></mirror>
</mirrors></settings>
