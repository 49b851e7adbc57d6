package coldpress;

import static java.nio.charset.StandardCharsets.UTF_8;

/** The calls to a library, through coldpress_jni.c, for Java before 22 and for Android. */
final class Session {
    static {
        System.loadLibrary("coldpress_jni");
    }

    private final long session = allocate();

    Session(String path, String weights, int threads, String prefix) {
        if (session == 0) throw new OutOfMemoryError();
        try {
            check(open(session, terminated(path), terminated(weights), threads, terminated(prefix)));
        } catch (RuntimeException error) {
            close();
            throw error;
        }
    }

    private static byte[] terminated(String text) {
        return text == null ? null : (text + "\0").getBytes(UTF_8);
    }

    private void check(int status) {
        if (status != 0) throw new ModelException(status, new String(error(session), UTF_8));
    }

    String description() {
        return new String(description(session), UTF_8);
    }

    Tensor[] run(Tensor[] inputs) {
        long[] heads = new long[Tensor.HEAD_WORDS * inputs.length];
        byte[][] data = new byte[inputs.length][];
        for (int number = 0; number < inputs.length; number++) {
            System.arraycopy(inputs[number].head(), 0, heads, Tensor.HEAD_WORDS * number, Tensor.HEAD_WORDS);
            data[number] = inputs[number].data;
        }
        check(call(session, heads, data));
        Tensor[] outputs = new Tensor[outputCount(session)];
        for (int number = 0; number < outputs.length; number++) {
            outputs[number] = Tensor.withHead(outputHead(session, number));
            copyOutput(session, number, outputs[number].data);
        }
        return outputs;
    }

    void close() {
        release(session);
    }

    private static native long allocate();
    private static native int open(long session, byte[] path, byte[] weights, int threads, byte[] prefix);
    private static native byte[] error(long session);
    private static native byte[] description(long session);
    private static native int call(long session, long[] heads, byte[][] data);
    private static native int outputCount(long session);
    private static native long[] outputHead(long session, int number);
    private static native void copyOutput(long session, int number, byte[] data);
    private static native void release(long session);
}
