<!-- Only names the jars that Caller.java needs. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>livelist</groupId>
  <artifactId>xds-caller</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>io.grpc</groupId>
      <artifactId>grpc-xds</artifactId>
      <version>1.85.1</version>
    </dependency>
  </dependencies>
</project>
