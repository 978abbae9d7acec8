<!-- Only names the jars that the executors here need. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>livelist</groupId>
  <artifactId>xxl-job-trial</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>com.xuxueli</groupId>
      <artifactId>xxl-job-core</artifactId>
      <version>2.5.0</version>
      <scope>test</scope>
    </dependency>
  <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-autoconfigure</artifactId>
      <version>2.7.18</version>
    </dependency>
    <dependency>
      <groupId>livelist</groupId>
      <artifactId>livelist-spring-boot-starter</artifactId>
      <version>0.1.0</version>
    </dependency>
  </dependencies>
</project>
