package bigdl.ir;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.Arrays;
import java.util.List;
import org.apache.spark.sql.catalyst.expressions.SpecializedGetters;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.execution.vectorized.OnHeapColumnVector;
import org.apache.spark.sql.execution.vectorized.WritableColumnVector;
import org.apache.spark.sql.vectorized.ColumnarArray;

/** Rows of an input or output as the core has them. Places are counted in values. */
final class Tensor {
  /** A column's own array. Its public methods would allocate a copy of every value. */
  private static final VarHandle FLOAT_DATA;

  static {
    try {
      FLOAT_DATA =
          MethodHandles.privateLookupIn(OnHeapColumnVector.class, MethodHandles.lookup())
              .findVarHandle(OnHeapColumnVector.class, "floatData", float[].class);
    } catch (ReflectiveOperationException error) {
      throw new IllegalStateException("this release of Spark needs engine='python'", error);
    }
  }

  private final Port.Type type;
  private final int[] shape;
  private final int width;
  private final ByteBuffer bytes;
  private final FloatBuffer floats;

  private Tensor(Port port, int rows) {
    type = port.type();
    shape = port.shape().stream().mapToInt(size -> size).toArray();
    width = port.width();
    bytes = ByteBuffer.allocate(rows * port.rowBytes()).order(ByteOrder.LITTLE_ENDIAN);
    floats = bytes.asFloatBuffer();
  }

  static Tensor[] of(List<Port> ports, int rows) {
    return ports.stream().map(port -> new Tensor(port, rows)).toArray(Tensor[]::new);
  }

  static byte[][] bytes(Tensor[] tensors) {
    return Arrays.stream(tensors).map(tensor -> tensor.bytes.array()).toArray(byte[][]::new);
  }

  /** False if the tensor's integer type cannot hold the value exactly. */
  boolean put(int at, Numbers kind, SpecializedGetters from, int index) {
    if (type == Port.Type.FLOAT32) {
      bytes.putFloat(4 * at, kind.asFloat(from, index));
      return true;
    }
    if (!kind.isWhole(from, index)) {
      return false;
    }
    long value = kind.asLong(from, index);
    switch (type.bytes) {
      case 8 -> bytes.putLong(8 * at, value);
      case 4 -> bytes.putInt(4 * at, (int) value);
      default -> bytes.put(at, (byte) value);
    }
    return value >= type.least && value <= type.most;
  }

  /** The same for all values of an array without nulls, {@code stride} places apart. */
  boolean putAll(int at, int stride, Numbers kind, ArrayData from) {
    if (type == Port.Type.FLOAT32) {
      putFloats(at, stride, kind.asFloats(from), 0, from.numElements());
      return true;
    }
    boolean exact = true;
    for (int i = 0; i < from.numElements(); i++) {
      exact &= put(at + i * stride, kind, from, i);
    }
    return exact;
  }

  /** The same for a part of a column. */
  boolean putAll(int at, int stride, Numbers kind, WritableColumnVector from, int start, int count) {
    boolean bothFloats = type == Port.Type.FLOAT32 && kind.kind() == Numbers.Kind.FLOAT;
    if (bothFloats && from instanceof OnHeapColumnVector column && !column.hasDictionary()) {
      putFloats(at, stride, (float[]) FLOAT_DATA.get(column), start, count);
      return true;
    }
    return putAll(at, stride, kind, new ColumnarArray(from, start, count));
  }

  private void putFloats(int at, int stride, float[] values, int start, int count) {
    if (stride == 1) {
      floats.put(at, values, start, count);
      return;
    }
    for (int i = 0; i < count; i++) {
      floats.put(at + i * stride, values[start + i]);
    }
  }

  void putZeros(int at, int count) {
    Arrays.fill(bytes.array(), at * type.bytes, (at + count) * type.bytes, (byte) 0);
  }

  /** Adds a row to a column of the port's Spark type. */
  void appendRow(int row, WritableColumnVector column) {
    append(0, row * width, width, column);
  }

  private void append(int axis, int at, int count, WritableColumnVector column) {
    if (axis == shape.length) {
      appendValues(at, 1, column);
      return;
    }
    column.appendArray(shape[axis]);
    if (axis == shape.length - 1) {
      appendValues(at, count, column.arrayData());
      return;
    }
    for (int i = 0, each = count / shape[axis]; i < shape[axis]; i++) {
      append(axis + 1, at + i * each, each, column.arrayData());
    }
  }

  private void appendValues(int at, int count, WritableColumnVector column) {
    int end = column.getElementsAppended();
    column.reserve(end + count);
    column.addElementsAppended(count);
    for (int i = 0; i < count; i++) {
      switch (type) {
        case FLOAT32 -> column.putFloat(end + i, floats.get(at + i));
        case INT64 -> column.putLong(end + i, bytes.getLong(8 * (at + i)));
        case INT32 -> column.putInt(end + i, bytes.getInt(4 * (at + i)));
        case INT8 -> column.putByte(end + i, bytes.get(at + i));
        case UINT8 -> column.putShort(end + i, (short) Byte.toUnsignedInt(bytes.get(at + i)));
        case BOOL -> column.putBoolean(end + i, bytes.get(at + i) != 0);
      }
    }
  }
}
