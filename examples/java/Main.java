// coldpress bindings java && javac Main.java && java --enable-native-access=ALL-UNNAMED Main
import coldpress.Model;
import coldpress.Tensor;
import java.util.Locale;

public class Main {
    public static void main(String[] arguments) {
        try (Model model = new Model("model.so")) {
            float[] flowers = {5.1f, 3.5f, 1.4f, 0.2f, 6.7f, 3.0f, 5.2f, 2.3f};

            float[] chances = model.run(Tensor.of(flowers, 2, 4))[0].floats();
            for (int at = 0; at < chances.length; at += 3)
                System.out.printf(Locale.ROOT, "%f %f %f%n", chances[at], chances[at + 1], chances[at + 2]);
        }
    }
}
