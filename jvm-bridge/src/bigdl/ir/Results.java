package bigdl.ir;

import static java.nio.charset.StandardCharsets.UTF_8;

import org.apache.spark.sql.execution.vectorized.OnHeapColumnVector;
import org.apache.spark.sql.execution.vectorized.WritableColumnVector;
import org.apache.spark.sql.vectorized.ColumnVector;

/** A model's outputs and its bad rows' reasons, as a column of struct&lt;value, error&gt;. */
final class Results {
  private final Tensor[] outputs;
  private final WritableColumnVector column;
  private final WritableColumnVector values;
  private final WritableColumnVector errors;

  Results(ModelFile model, int rows) {
    outputs = Tensor.of(model.outputs(), rows);
    column = new OnHeapColumnVector(rows, model.resultType());
    values = column.getChild(0);
    errors = column.getChild(1);
  }

  /** Where the model writes. */
  byte[][] bytes() {
    return Tensor.bytes(outputs);
  }

  ColumnVector column() {
    return column;
  }

  void clear() {
    column.reset();
  }

  /** Adds a row with the outputs at {@code slot}, or with null if that is negative. */
  void append(int slot, String reason) {
    column.appendStruct(false);
    if (reason == null) {
      errors.appendNull();
    } else {
      byte[] text = reason.getBytes(UTF_8);
      errors.appendByteArray(text, 0, text.length);
    }
    if (outputs.length > 1) {
      values.appendStruct(slot < 0);
      for (int i = 0; slot >= 0 && i < outputs.length; i++) {
        outputs[i].appendRow(slot, values.getChild(i));
      }
    } else if (slot < 0) {
      values.appendNull();
    } else {
      outputs[0].appendRow(slot, values);
    }
  }
}
