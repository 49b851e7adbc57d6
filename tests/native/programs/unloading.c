/* Loads, runs, frees and unloads a library over and over. A thread that outlived its code would crash. */
#include "coldpress_loader.h"

int main(void) {
    static const int64_t tokens[3000];
    coldpress_tensor input = {COLDPRESS_INT64, 1, {3000}, sizeof tokens, tokens};
    for (int turn = 0; turn < 50; turn++) {
        coldpress_session session;
        if (coldpress_open(&session, "model.so", NULL, 3, NULL) || coldpress_call(&session, &input, 1)) return 1;
        coldpress_close(&session);
        if (dlopen("./model.so", RTLD_NOW | RTLD_NOLOAD)) return 2;
    }
    return 0;
}
