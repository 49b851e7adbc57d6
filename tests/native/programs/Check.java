// `test_bindings.py` says what the libraries compute. Run it with -ea.
import coldpress.Model;
import coldpress.ModelException;
import coldpress.ModelException.Status;
import coldpress.Tensor;
import coldpress.Tensor.Type;
import java.io.File;
import java.util.Arrays;
import java.util.stream.IntStream;

public class Check {
    static void refused(Status status, String words, Runnable action) {
        try {
            action.run();
            assert false : words;
        } catch (ModelException error) {
            assert error.status == status && error.getMessage().contains(words) : error;
        }
    }

    public static void main(String[] arguments) {
        Model model = new Model("cube.so", null, 2, "mine");
        Tensor cube = Tensor.of(new float[] {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, 2, 2, 3);
        Tensor index = Tensor.of(new long[] {4, 0}, 2), scale = Tensor.of(new float[] {2});
        Tensor[] outputs = model.run(cube, index, scale);
        assert model.run(Tensor.of(new float[30000], 5000, 2, 3), Tensor.of(new long[5000], 5000), scale)[0].shape()[0] == 5000;
        assert Arrays.toString(outputs).equals("[FLOAT32[2, 3], FLOAT32[], FLOAT32[0]]");
        assert Arrays.equals(outputs[0].floats(), new float[] {406, 408, 410, 18, 20, 22});
        assert model.description().contains("\"cube\"");

        refused(Status.BAD_INDEX, "index 5", () -> model.run(cube, Tensor.of(new long[] {5, 0}, 2), scale));
        refused(Status.BAD_SHAPE, "'cube'", () -> model.run(Tensor.of(new float[12], 2, 3, 2), index, scale));
        refused(Status.BAD_SHAPE, "bytes", () -> model.run(Tensor.of(new float[0], 2, 2, 3), index, scale));
        refused(Status.BAD_SHAPE, "9 dimensions", () -> model.run(Tensor.of(new float[1], new long[9]), index, scale));
        refused(Status.BAD_TYPE, "'index'", () -> model.run(cube, cube, scale));
        refused(Status.BAD_TYPE, "FLOAT32", cube::ints);
        refused(Status.BAD_TYPE, "UINT8", () -> cube.viewedAs(Type.UINT8));
        refused(Status.BAD_ARGUMENT, "3 inputs", model::run);
        refused(Status.BAD_ARGUMENT, "prefix", () -> new Model("cube.so"));
        refused(Status.BAD_ARGUMENT, "missing.so", () -> new Model("missing.so"));
        refused(Status.BAD_ARGUMENT, "not a whole", () -> new Model("truncated.so"));
        refused(Status.BAD_WEIGHTS, "cube.h: ", () -> new Model("cube.so", "cube.h", 0, "mine"));

        assert IntStream.range(0, 400).parallel().allMatch(turn -> model.run(cube, index, scale)[1].floats()[0] == 66);
        model.close();
        model.close();
        refused(Status.BAD_ARGUMENT, "closed", () -> model.run(cube, index, scale));

        Model types = new Model("kinds.so");
        assert new File("later.so").renameTo(new File("kinds.so"));
        assert new Model("kinds.so", "cube.so.weights", 1, "mine").run(cube, index, scale).length == 3;
        Tensor bytes = Tensor.of(new byte[] {1, -2}, 2), shorts = Tensor.of(new short[] {1, -2}, 2);
        Tensor ints = Tensor.of(new int[] {1, -2}, 2), longs = Tensor.of(new long[] {1, Long.MIN_VALUE}, 2);
        Tensor[] all = types.run(
            Tensor.of(new float[] {1, 3e38f}, 2), Tensor.of(new double[] {1, 1e300}, 2), Tensor.of(new boolean[] {false, true}, 2),
            bytes, shorts, ints, longs,
            bytes.viewedAs(Type.UINT8), shorts.viewedAs(Type.UINT16), ints.viewedAs(Type.UINT32), longs.viewedAs(Type.UINT64),
            Tensor.of(new short[] {0x3c00, (short) 0xc100}, 2).viewedAs(Type.FLOAT16),
            Tensor.of(new short[] {0x3f80, (short) 0xc020}, 2).viewedAs(Type.BFLOAT16));
        assert all[0].floats()[0] == 3e38f && all[1].doubles()[0] == 1e300 && all[2].booleans()[0] && !all[2].booleans()[1];
        for (int first : new int[] {3, 7}) {
            assert all[first].bytes()[0] == -2 && all[first + 1].shorts()[0] == -2 && all[first + 2].ints()[0] == -2;
            assert all[first + 3].longs()[0] == Long.MIN_VALUE;
        }
        assert all[11].shorts()[1] == 0x3c00 && all[12].type() == Type.BFLOAT16;
        assert Arrays.equals(all[13].floats(), new float[] {2, -5});
        System.out.println("checked");
    }
}
