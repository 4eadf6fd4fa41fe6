package bigdl.ir;

/** The C++ core, through native/jni.cpp. {@link Libraries#load} comes first. */
final class Native {
  private Native() {}

  /** A handle to the model with this hash. If it is not loaded and {@code path} is null, 0. */
  static native long open(byte[] digest, byte[] path);

  static native void close(long model);

  /** A loaded Program, which lasts as long as the handle. */
  static native long executable(long model, long[] blocks);

  /**
   * Scores {@code count} rows, a multiple of the Program's, and sets the fault code of each. All
   * arrays have room for the same number of rows.
   */
  static native void run(
      long model,
      long executable,
      byte[][] inputs,
      byte[][] outputs,
      int[] faults,
      int first,
      int count,
      int workers);
}
