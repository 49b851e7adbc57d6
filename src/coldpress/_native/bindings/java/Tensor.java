package coldpress;

import coldpress.ModelException.Status;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/** A copy of up to 2 GB of elements, packed with the last dimension innermost. It never changes. */
public final class Tensor {
    public enum Type {
        FLOAT32(1, 4), UINT8(2, 1), INT8(3, 1), UINT16(4, 2), INT16(5, 2), INT32(6, 4), INT64(7, 8), BOOL(9, 1),
        FLOAT16(10, 2), FLOAT64(11, 8), UINT32(12, 4), UINT64(13, 8), BFLOAT16(16, 2);

        private final int number, bytes;

        Type(int number, int bytes) {
            this.number = number;
            this.bytes = bytes;
        }
    }

    /** The words of the C struct that come before its pointer. */
    static final int DTYPE = 0, RANK = 1, SHAPE = 2, BYTES = 10, HEAD_WORDS = 11;

    private final Type type;
    private final long[] shape;
    final byte[] data;

    private Tensor(Type type, long[] shape, byte[] data) {
        this.type = type;
        this.shape = shape.clone();
        this.data = data;
    }

    private Tensor(Type type, long[] shape, long count) {
        this(type, shape, room(count * type.bytes));
    }

    private static byte[] room(long bytes) {
        if (bytes > Integer.MAX_VALUE - 8) throw new ModelException(Status.NO_MEMORY, bytes + " bytes do not fit an array");
        return new byte[(int) bytes];
    }

    /** With room for its data. */
    static Tensor withHead(long[] head) {
        long[] shape = Arrays.copyOfRange(head, SHAPE, SHAPE + (int) head[RANK]);
        for (Type type : Type.values()) if (type.number == head[DTYPE]) return new Tensor(type, shape, room(head[BYTES]));
        throw new ModelException(Status.BAD_TYPE, "an output is of the unknown type " + head[DTYPE]);
    }

    long[] head() {
        long[] head = new long[HEAD_WORDS];
        head[DTYPE] = type.number;
        head[RANK] = shape.length;
        head[BYTES] = data.length;
        System.arraycopy(shape, 0, head, SHAPE, Math.min(shape.length, BYTES - SHAPE));
        return head;
    }

    private ByteBuffer buffer() {
        return ByteBuffer.wrap(data).order(ByteOrder.nativeOrder());
    }

    private int count(Type... allowed) {
        if (Arrays.asList(allowed).contains(type)) return data.length / type.bytes;
        throw new ModelException(Status.BAD_TYPE, "the tensor is of " + type + ", not " + allowed[0]);
    }

    public static Tensor of(float[] values, long... shape) {
        Tensor tensor = new Tensor(Type.FLOAT32, shape, values.length);
        tensor.buffer().asFloatBuffer().put(values);
        return tensor;
    }

    public static Tensor of(double[] values, long... shape) {
        Tensor tensor = new Tensor(Type.FLOAT64, shape, values.length);
        tensor.buffer().asDoubleBuffer().put(values);
        return tensor;
    }

    public static Tensor of(short[] values, long... shape) {
        Tensor tensor = new Tensor(Type.INT16, shape, values.length);
        tensor.buffer().asShortBuffer().put(values);
        return tensor;
    }

    public static Tensor of(int[] values, long... shape) {
        Tensor tensor = new Tensor(Type.INT32, shape, values.length);
        tensor.buffer().asIntBuffer().put(values);
        return tensor;
    }

    public static Tensor of(long[] values, long... shape) {
        Tensor tensor = new Tensor(Type.INT64, shape, values.length);
        tensor.buffer().asLongBuffer().put(values);
        return tensor;
    }

    public static Tensor of(byte[] values, long... shape) {
        return new Tensor(Type.INT8, shape, values.clone());
    }

    public static Tensor of(boolean[] values, long... shape) {
        Tensor tensor = new Tensor(Type.BOOL, shape, values.length);
        for (int at = 0; at < values.length; at++) tensor.data[at] = (byte) (values[at] ? 1 : 0);
        return tensor;
    }

    /** The same bits as a type that Java lacks, as in {@code Tensor.of(bytes, 28, 28).viewedAs(Type.UINT8)}. */
    public Tensor viewedAs(Type other) {
        if (other.bytes == type.bytes && other != Type.BOOL) return new Tensor(other, shape, data);
        throw new ModelException(Status.BAD_TYPE, "a tensor of " + type + " cannot be viewed as " + other);
    }

    public Type type() {
        return type;
    }

    public long[] shape() {
        return shape.clone();
    }

    public float[] floats() {
        float[] values = new float[count(Type.FLOAT32)];
        buffer().asFloatBuffer().get(values);
        return values;
    }

    public double[] doubles() {
        double[] values = new double[count(Type.FLOAT64)];
        buffer().asDoubleBuffer().get(values);
        return values;
    }

    public short[] shorts() {
        short[] values = new short[count(Type.INT16, Type.UINT16, Type.FLOAT16, Type.BFLOAT16)];
        buffer().asShortBuffer().get(values);
        return values;
    }

    public int[] ints() {
        int[] values = new int[count(Type.INT32, Type.UINT32)];
        buffer().asIntBuffer().get(values);
        return values;
    }

    public long[] longs() {
        long[] values = new long[count(Type.INT64, Type.UINT64)];
        buffer().asLongBuffer().get(values);
        return values;
    }

    public byte[] bytes() {
        return Arrays.copyOf(data, count(Type.INT8, Type.UINT8));
    }

    public boolean[] booleans() {
        boolean[] values = new boolean[count(Type.BOOL)];
        for (int at = 0; at < values.length; at++) values[at] = data[at] != 0;
        return values;
    }

    @Override
    public String toString() {
        return type + Arrays.toString(shape);
    }
}
