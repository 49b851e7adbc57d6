/* Two static libraries in one program. Prints what each gives for the same tokens. */
#include <stdio.h>
#include <string.h>

#include "first.h"
#include "second.h"

int main(void) {
    const int64_t tokens[] = {7, 30};
    coldpress_tensor input = {COLDPRESS_INT64, 1, {2}, sizeof tokens, tokens}, outputs[2][2];
    coldpress_model *one, *other;
    if (first_create(&one, NULL, 2) || second_create(&other, NULL, 2)) return 1;
    if (first_run(one, &input, 1, outputs[0], 2) || second_run(other, &input, 1, outputs[1], 2)) return 2;
    if (first_free(other) != COLDPRESS_BAD_ARGUMENT || !strstr(first_last_error(other), "another library")) return 3;
    for (int library = 0; library < 2; library++)
        for (int at = 0; at < outputs[library][0].bytes / 4; at++) printf("%.9g\n", ((float *)outputs[library][0].data)[at]);
    return first_free(one) || second_free(other);
}
