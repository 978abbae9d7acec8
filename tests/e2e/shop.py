"""Runs the Spring Boot application in spring/, whose pom.xml says what each of its jars has."""

import shlex

from conformance.drivers import CLIENTS

SMALL = "-Xmx128m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
OPEN = "the shop is open"


def shop(jar, settings, java_options=""):
    """Returns the command."""
    java = f"{CLIENTS}/java8/bin/java" if "old" in jar else "java"
    settings = {"server.address": "127.0.0.1", "server.port": 0, "xxl.log-path": "logs"} | settings
    flags = shlex.join(f"--{name}={value}" for name, value in settings.items())
    return f"{java} {SMALL} {java_options} -jar {CLIENTS}/spring/{jar}/shop.jar {flags}"
