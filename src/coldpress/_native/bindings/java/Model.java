package coldpress;

import java.util.Objects;

/**
 * One instance of a library that Coldpress exported. It holds threads and memory until it is closed. Calls from several
 * threads take turns; make one for each thread to run them at once.
 *
 * <pre>{@code
 * try (Model model = new Model("model.so")) {
 *     float[] logits = model.run(Tensor.of(pixels, 1, 3, 224, 224))[0].floats();
 * }
 * }</pre>
 */
public final class Model implements AutoCloseable {
    private final String description;
    private Session session;

    public Model(String path) {
        this(path, null, 0, "coldpress");
    }

    /** With {@code weights} null, a side file is looked for beside the library. With {@code threads} 0, all are used. */
    public Model(String path, String weights, int threads, String prefix) {
        session = new Session(Objects.requireNonNull(path), weights, threads, Objects.requireNonNull(prefix));
        description = session.description();
    }

    /** JSON, with the inputs, the outputs and the range of each free size. */
    public String description() {
        return description;
    }

    /** The outputs, which belong to the caller. */
    public synchronized Tensor[] run(Tensor... inputs) {
        if (session == null) throw new ModelException(ModelException.Status.BAD_ARGUMENT, "the model has been closed");
        return session.run(inputs);
    }

    @Override
    public synchronized void close() {
        if (session != null) session.close();
        session = null;
    }
}
