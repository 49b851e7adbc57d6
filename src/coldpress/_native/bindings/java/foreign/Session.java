package coldpress;

import static java.lang.foreign.MemorySegment.NULL;
import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import coldpress.ModelException.Status;
import java.io.IOException;
import java.io.InputStream;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.SymbolLookup;
import java.lang.invoke.MethodHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;

/** The calls to a library, through java.lang.foreign. It needs Java 22, and no C. */
@SuppressWarnings("restricted")
final class Session {
    private static final long HEAD_BYTES = 8 * Tensor.HEAD_WORDS, TENSOR_BYTES = HEAD_BYTES + 8;

    private final Arena arena = Arena.ofShared(); // closing it unloads the library
    private final SymbolLookup library;
    private final String prefix, description;
    private final MethodHandle run, reserve, lastError, free;
    private final MemorySegment model;
    private final int outputCount;

    Session(String path, String weights, int threads, String prefix) {
        this.prefix = prefix;
        try {
            library = opened(path);
            if ((int) call(function("interface_version", JAVA_INT)) != 1)
                throw new ModelException(Status.BAD_ARGUMENT, "the library has another version of the interface");
            run = function("run", JAVA_INT, ADDRESS, ADDRESS, JAVA_INT, ADDRESS, JAVA_INT);
            reserve = function("reserve", JAVA_INT, ADDRESS, ADDRESS, JAVA_INT);
            lastError = function("last_error", ADDRESS, ADDRESS);
            free = function("free", JAVA_INT, ADDRESS);
            description = text(call(function("description", ADDRESS)));
            outputCount = (int) call(function("output_count", JAVA_INT));
            MethodHandle create = function("create", JAVA_INT, ADDRESS, ADDRESS, JAVA_INT);
            MemorySegment place = arena.allocate(ADDRESS);
            int status = (int) call(create, place, weights == null ? NULL : arena.allocateFrom(weights), threads);
            if (status == Status.BAD_WEIGHTS.ordinal() && weights == null)
                status = (int) call(create, place, arena.allocateFrom(weights = path + ".weights"), threads);
            String start = status == Status.BAD_WEIGHTS.ordinal() ? weights + ": " : "";
            if (status != 0) throw new ModelException(status, start + text(call(lastError, NULL)));
            model = place.get(ADDRESS, 0);
        } catch (RuntimeException error) {
            arena.close();
            throw error;
        }
    }

    /** Loading a truncated library would crash. Its table of sections comes last. */
    private static boolean isWhole(Path file) throws IOException {
        if (!Files.isRegularFile(file) || Files.size(file) < 64) return false;
        try (InputStream stream = Files.newInputStream(file)) {
            ByteBuffer head = ByteBuffer.wrap(stream.readNBytes(64)).order(ByteOrder.LITTLE_ENDIAN);
            return head.getInt(0) == 0x464c457f && head.getLong(40) + 64L * head.getChar(60) <= Files.size(file);
        }
    }

    private SymbolLookup opened(String path) {
        try {
            Path file = Path.of(path).toAbsolutePath();
            if (!Files.exists(file)) return SymbolLookup.libraryLookup(path, arena);
            if (!isWhole(file)) throw new ModelException(Status.BAD_ARGUMENT, path + ": this is not a whole shared library");
            // For a name that it has seen, dlopen gives back the file that was there before. So the name spells the inode.
            String bits = Long.toBinaryString((Long) Files.getAttribute(file, "unix:ino"));
            return SymbolLookup.libraryLookup("/" + bits.replace("0", "/").replace("1", "./") + file, arena);
        } catch (IOException | IllegalArgumentException error) {
            throw new ModelException(Status.BAD_ARGUMENT, path + ": it cannot be read, or is for another target");
        }
    }

    private MethodHandle function(String name, MemoryLayout result, MemoryLayout... parameters) {
        String symbol = prefix + "_" + name, fault = symbol + " is not in the library; give the prefix that it was exported with";
        MemorySegment address = library.find(symbol).orElseThrow(() -> new ModelException(Status.BAD_ARGUMENT, fault));
        return Linker.nativeLinker().downcallHandle(address, FunctionDescriptor.of(result, parameters));
    }

    private static Object call(MethodHandle function, Object... arguments) {
        try {
            return function.invokeWithArguments(arguments);
        } catch (Throwable error) {
            throw new IllegalStateException(error);
        }
    }

    private static String text(Object address) {
        return ((MemorySegment) address).reinterpret(Long.MAX_VALUE).getString(0);
    }

    String description() {
        return description;
    }

    Tensor[] run(Tensor[] inputs) {
        try (Arena scratch = Arena.ofConfined()) {
            MemorySegment ins = scratch.allocate(TENSOR_BYTES * inputs.length, 8);
            MemorySegment outs = scratch.allocate(TENSOR_BYTES * outputCount, 8);
            for (int number = 0; number < inputs.length; number++) {
                MemorySegment tensor = ins.asSlice(TENSOR_BYTES * number), data = scratch.allocate(inputs[number].data.length, 64);
                tensor.copyFrom(MemorySegment.ofArray(inputs[number].head()));
                tensor.set(ADDRESS, HEAD_BYTES, data.copyFrom(MemorySegment.ofArray(inputs[number].data)));
            }
            int status = (int) call(run, model, ins, inputs.length, outs, outputCount);
            if (status == Status.NOT_RESERVED.ordinal() && (status = (int) call(reserve, model, ins, inputs.length)) == 0)
                status = (int) call(run, model, ins, inputs.length, outs, outputCount);
            if (status != 0) throw new ModelException(status, text(call(lastError, model)));
            Tensor[] outputs = new Tensor[outputCount];
            for (int number = 0; number < outputCount; number++) {
                MemorySegment tensor = outs.asSlice(TENSOR_BYTES * number);
                outputs[number] = Tensor.withHead(tensor.asSlice(0, HEAD_BYTES).toArray(JAVA_LONG));
                byte[] data = outputs[number].data;
                MemorySegment.copy(tensor.get(ADDRESS, HEAD_BYTES).reinterpret(data.length), JAVA_BYTE, 0, data, 0, data.length);
            }
            return outputs;
        }
    }

    void close() {
        call(free, model);
        arena.close();
    }
}
