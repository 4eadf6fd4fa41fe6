package bigdl.ir;

import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.URI;
import java.nio.channels.Channels;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.DigestOutputStream;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import org.apache.hadoop.fs.FileUtil;
import org.apache.spark.SparkEnv;
import org.apache.spark.util.ShutdownHookManager;

/**
 * Private temporary files, and their way from the driver to an executor. They go by the file server
 * behind {@code addFile}, but only to executors that ask, and whichever session asks.
 */
record Scratch(Path path) implements AutoCloseable {
  private static Path lasting;

  /** A folder that lasts as long as this JVM. */
  static synchronized Path folder() throws IOException {
    if (lasting == null) {
      lasting = Files.createTempDirectory("bigdl_ir-");
      ShutdownHookManager.registerShutdownDeleteDir(lasting.toFile());
    }
    return lasting;
  }

  /** A folder that lasts until it is closed. */
  static Scratch create() throws IOException {
    return new Scratch(Files.createTempDirectory("bigdl_ir-"));
  }

  /** On the driver: the address at which executors can fetch this file. */
  static String serve(File file) {
    return SparkEnv.get().rpcEnv().fileServer().addFile(file);
  }

  static InputStream open(String address) {
    return Channels.newInputStream(SparkEnv.get().rpcEnv().openChannel(address));
  }

  /** A file that the driver serves, under its own name. */
  Path fetch(String address) throws IOException {
    Path file = path.resolve(Path.of(URI.create(address).getPath()).getFileName());
    try (InputStream in = open(address)) {
      Files.copy(in, file);
    }
    return file;
  }

  static byte[] sha256(InputStream in) throws IOException {
    try {
      MessageDigest digest = MessageDigest.getInstance("SHA-256");
      in.transferTo(new DigestOutputStream(OutputStream.nullOutputStream(), digest));
      return digest.digest();
    } catch (NoSuchAlgorithmException error) {
      throw new AssertionError("every JVM has SHA-256", error);
    }
  }

  @Override
  public void close() {
    FileUtil.fullyDelete(path.toFile());
  }
}
