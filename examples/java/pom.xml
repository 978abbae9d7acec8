<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId>
  <artifactId>billing</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>livelist</groupId>
      <artifactId>livelist-client</artifactId>
      <version>0.1.0</version>
    </dependency>
  </dependencies>
</project>
