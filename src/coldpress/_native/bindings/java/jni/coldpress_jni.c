/*
 * The native methods of coldpress.Session.
 *
 *     cc -shared -fPIC -I$JAVA_HOME/include -I$JAVA_HOME/include/linux coldpress_jni.c -ldl -o libcoldpress_jni.so
 */
#include <jni.h>

#include "coldpress_loader.h"

#define METHOD(result, name, ...) \
    JNIEXPORT result JNICALL Java_coldpress_Session_##name(UNUSED JNIEnv *java, UNUSED jclass owner, ##__VA_ARGS__)
#define UNUSED __attribute__((unused))
#define SESSION ((coldpress_session *)(intptr_t)session)

enum { HEAD_WORDS = offsetof(coldpress_tensor, data) / 8 };

static jbyteArray bytes_of(JNIEnv *java, const char *text) {
    jsize length = (jsize)strlen(text);
    jbyteArray array = (*java)->NewByteArray(java, length);
    if (array) (*java)->SetByteArrayRegion(java, array, 0, length, (const jbyte *)text);
    return array;
}

/* For `free`. It is null if the array is; if memory is short, that is also noted. */
static char *copy_of(JNIEnv *java, jbyteArray array, int *is_short) {
    if (!array) return NULL;
    jsize length = (*java)->GetArrayLength(java, array);
    char *copy = malloc((size_t)length + 1);
    if (copy) (*java)->GetByteArrayRegion(java, array, 0, length, (jbyte *)copy);
    *is_short |= !copy;
    return copy;
}

static jint no_memory(jlong session) {
    strcpy(SESSION->error, "there is not enough memory");
    return COLDPRESS_NO_MEMORY;
}

METHOD(jlong, allocate) { return (intptr_t)calloc(1, sizeof(coldpress_session)); }

METHOD(jint, open, jlong session, jbyteArray path, jbyteArray weights, jint threads, jbyteArray prefix) {
    int is_short = 0;
    char *texts[] = {copy_of(java, path, &is_short), copy_of(java, weights, &is_short), copy_of(java, prefix, &is_short)};
    jint status = is_short ? no_memory(session) : coldpress_open(SESSION, texts[0], texts[1], threads, texts[2]);
    for (int number = 0; number < 3; number++) free(texts[number]);
    return status;
}

METHOD(jbyteArray, error, jlong session) { return bytes_of(java, SESSION->error); }

METHOD(jbyteArray, description, jlong session) { return bytes_of(java, SESSION->functions.description()); }

METHOD(jint, call, jlong session, jlongArray heads, jobjectArray data) {
    jsize count = (*java)->GetArrayLength(java, data);
    coldpress_tensor *inputs = calloc((size_t)count + 1, sizeof *inputs);
    int is_short = 0;
    if (!inputs) return no_memory(session);
    for (jsize number = 0; number < count; number++) {
        jbyteArray array = (*java)->GetObjectArrayElement(java, data, number);
        (*java)->GetLongArrayRegion(java, heads, HEAD_WORDS * number, HEAD_WORDS, (jlong *)(inputs + number));
        inputs[number].data = copy_of(java, array, &is_short);
        (*java)->DeleteLocalRef(java, array);
    }
    jint status = is_short ? no_memory(session) : coldpress_call(SESSION, inputs, count);
    for (jsize number = 0; number < count; number++) free((void *)inputs[number].data);
    free(inputs);
    return status;
}

METHOD(jint, outputCount, jlong session) { return SESSION->output_count; }

METHOD(jlongArray, outputHead, jlong session, jint number) {
    jlongArray head = (*java)->NewLongArray(java, HEAD_WORDS);
    if (head) (*java)->SetLongArrayRegion(java, head, 0, HEAD_WORDS, (const jlong *)(SESSION->outputs + number));
    return head;
}

METHOD(void, copyOutput, jlong session, jint number, jbyteArray data) {
    const coldpress_tensor *output = SESSION->outputs + number;
    if (output->bytes) (*java)->SetByteArrayRegion(java, data, 0, (jsize)output->bytes, output->data);
}

METHOD(void, release, jlong session) {
    coldpress_close(SESSION);
    free(SESSION);
}
