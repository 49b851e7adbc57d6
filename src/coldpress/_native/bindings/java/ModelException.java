package coldpress;

/** A library could not be opened, or refused its inputs. */
public final class ModelException extends RuntimeException {
    private static final long serialVersionUID = 1;

    /** In the order of the C interface's numbers. */
    public enum Status {
        OK, BAD_ARGUMENT, BAD_TYPE, BAD_SHAPE, BAD_INDEX, FAILED, BAD_WEIGHTS, NO_MEMORY, NOT_RESERVED, BUSY, BAD_PROCESSOR
    }

    public final Status status;

    ModelException(Status status, String message) {
        super(message);
        this.status = status;
    }

    ModelException(int status, String message) {
        this(Status.values()[status], message);
    }
}
