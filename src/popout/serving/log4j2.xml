<?xml version="1.0" encoding="UTF-8"?>
<!-- TorchServe's own configuration keeps five logs for every day, for ever. This keeps 20 MB in all. -->
<Configuration>
  <Appenders>
    <RollingFile name="file" fileName="${env:LOG_LOCATION}/ts_log.log" filePattern="${env:LOG_LOCATION}/ts_log.%i.log">
      <PatternLayout pattern="%d{ISO8601} [%-5p] %t - %m%n"/>
      <SizeBasedTriggeringPolicy size="5 MB"/>
      <DefaultRolloverStrategy max="3"/>
      <RegexFilter regex="Backend received inference at.*" onMatch="DENY" onMismatch="NEUTRAL"/>
    </RollingFile>
  </Appenders>
  <Loggers>
    <Logger name="MODEL_LOG" level="info"/>
    <Logger name="io.netty" level="error"/>
    <Root level="warn">
      <AppenderRef ref="file"/>
    </Root>
  </Loggers>
</Configuration>
