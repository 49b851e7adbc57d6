/* cc main.c -I. model.so -Wl,-rpath,'$ORIGIN' -o main && ./main */
#include <stdio.h>

#include "model.h"

int main(void) {
    const float flowers[2][4] = {{5.1f, 3.5f, 1.4f, 0.2f}, {6.7f, 3.0f, 5.2f, 2.3f}};
    coldpress_tensor input = {COLDPRESS_FLOAT32, 2, {2, 4}, sizeof flowers, flowers}, output;
    coldpress_model *model;

    if (coldpress_create(&model, NULL, 0) || coldpress_run(model, &input, 1, &output, 1)) {
        fprintf(stderr, "%s\n", coldpress_last_error(model));
        coldpress_free(model);
        return 1;
    }
    const float *chances = output.data;
    for (int64_t row = 0; row < output.shape[0]; row++, chances += output.shape[1])
        printf("%f %f %f\n", chances[0], chances[1], chances[2]);
    return coldpress_free(model);
}
