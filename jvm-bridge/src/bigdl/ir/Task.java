package bigdl.ir;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection;
import org.apache.spark.sql.vectorized.ColumnVector;
import org.apache.spark.sql.vectorized.ColumnarBatch;
import org.apache.spark.util.TaskCompletionListener;

/** Scores one partition, a chunk of rows at a time. All that it owns is on the Java heap. */
final class Task {
  /** A chunk is as many passes as stay in the cache, but few enough to be soon cancelled. */
  private static final int CHUNK_BYTES = 1 << 19;
  private static final int MAX_PASSES = 4;
  private static final int MAX_CHUNK_BYTES = 1 << 28;

  private final Job job;
  private final TaskContext context = TaskContext.get();
  private final LoadedModel model;
  private final int workers;
  private final InputReader[] readers;
  private final Tensor[] inputs;
  private final Results results;
  /** Where each of the model's columns is in a row; in that of {@link #computed}, if not null. */
  private final int[] ordinals;
  private final UnsafeProjection computed;

  /** For each row of the chunk: its place in the tensors, or -1 and perhaps a reason. */
  private final int[] slots;
  private final String[] reasons;
  private final String[] faults;
  private int rows;
  private int filled;

  @SuppressWarnings("deprecation") // what replaces cpus() is not in Spark 4.0
  Task(Job job, int partition) {
    this.job = job;
    ModelFile file = job.scoring().model();
    try {
      Libraries.load(job.libraryAddresses());
      model = new LoadedModel(file, job.modelAddress());
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    context.addTaskCompletionListener((TaskCompletionListener) ended -> model.release());
    workers = job.scoring().threads() > 0 ? job.scoring().threads() : context.cpus();
    int capacity = chunkRows(file, workers);
    slots = new int[capacity];
    reasons = new String[capacity];
    faults = new String[capacity];
    inputs = Tensor.of(file.inputs(), capacity);
    results = new Results(file, capacity);

    List<Expression> columns = Scala.list(job.columns());
    var types = columns.stream().map(Expression::dataType).toList();
    readers = job.scoring().readers(types).toArray(InputReader[]::new);
    var ids = Scala.list(job.input()).stream().map(Attribute::exprId).toList();
    if (columns.stream().allMatch(Attribute.class::isInstance)) {
      ordinals = columns.stream().mapToInt(c -> ids.indexOf(((Attribute) c).exprId())).toArray();
      computed = null;
    } else {
      ordinals = IntStream.range(0, columns.size()).toArray();
      computed = UnsafeProjection.create(job.columns(), job.input());
      computed.initialize(partition);
    }
  }

  private static int chunkRows(ModelFile file, int workers) {
    int pass = file.programs().get(0).rows();
    long bytes = pass * (Port.rowBytes(file.inputs()) + Port.rowBytes(file.outputs()));
    long passes = workers * Math.max(1, Math.min(CHUNK_BYTES / bytes, MAX_PASSES));
    return pass * (int) Math.max(1, Math.min(passes, MAX_CHUNK_BYTES / bytes));
  }

  /** The batch's columns, and one of results that holds until the next call. */
  ColumnarBatch score(ColumnarBatch batch) {
    results.clear();
    for (int start = 0; start < batch.numRows(); start += slots.length) {
      int count = Math.min(slots.length, batch.numRows() - start);
      if (!addInBulk(batch, start, count)) {
        for (int row = start; row < start + count; row++) {
          add(batch.getRow(row));
        }
      }
      scoreChunk();
    }
    ColumnVector[] columns = new ColumnVector[batch.numCols() + 1];
    Arrays.setAll(columns, i -> i < batch.numCols() ? batch.column(i) : results.column());
    return new ColumnarBatch(columns, batch.numRows());
  }

  /** The results of the rows that were added. They hold until the next call. */
  ColumnarBatch scoreAdded() {
    int count = rows;
    results.clear();
    scoreChunk();
    return new ColumnarBatch(new ColumnVector[] {results.column()}, count);
  }

  boolean isFull() {
    return rows == slots.length;
  }

  void add(InternalRow given) {
    InternalRow row = computed == null ? given : computed.apply(given);
    boolean present = true;
    for (int ordinal : ordinals) {
      present &= !row.isNullAt(ordinal);
    }
    String reason = null;
    for (int i = 0; present && reason == null && i < readers.length; i++) {
      reason = readers[i].read(row, ordinals, inputs[i], filled);
    }
    reasons[rows] = reason;
    slots[rows++] = present && reason == null ? filled++ : -1;
  }

  private boolean addInBulk(ColumnarBatch batch, int start, int count) {
    for (int i = 0; i < readers.length; i++) {
      if (computed != null || !readers[i].readInBulk(batch, ordinals, start, count, inputs[i])) {
        return false;
      }
    }
    Arrays.setAll(slots, row -> row);
    Arrays.fill(reasons, null);
    rows = filled = count;
    return true;
  }

  private void scoreChunk() {
    context.killTaskIfInterrupted();
    job.modelTime().add(model.run(Tensor.bytes(inputs), results.bytes(), filled, workers, faults));
    int bad = 0;
    for (int row = 0; row < rows; row++) {
      String reason = slots[row] < 0 ? reasons[row] : faults[slots[row]];
      results.append(reason == null ? slots[row] : -1, reason);
      bad += reason == null ? 0 : 1;
    }
    job.rows().add(rows);
    job.badRows().add(bad);
    rows = filled = 0;
  }
}
