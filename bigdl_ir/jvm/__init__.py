"""What the JVM engine needs of Python: Programs in a .bir, and its jars. See docs/jvm.md."""
