#ifndef COLDPRESS_INTERFACE_VERSION
#define COLDPRESS_INTERFACE_VERSION 1
#include <stddef.h>
#include <stdint.h>

#define COLDPRESS_MAX_RANK 8

enum coldpress_status {
    COLDPRESS_OK = 0,
    COLDPRESS_BAD_ARGUMENT = 1, /* a null pointer, a wrong count, or an index of no input or output */
    COLDPRESS_BAD_TYPE = 2,
    COLDPRESS_BAD_SHAPE = 3,
    COLDPRESS_BAD_INDEX = 4,    /* an index in the data, such as a token's, is out of range */
    COLDPRESS_FAILED = 5,       /* another of the model's checks on its data failed */
    COLDPRESS_BAD_WEIGHTS = 6,
    COLDPRESS_NO_MEMORY = 7,
    COLDPRESS_NOT_RESERVED = 8, /* the inputs need more working memory than has been reserved */
    COLDPRESS_BUSY = 9,         /* another thread is using this instance */
    COLDPRESS_BAD_PROCESSOR = 10
};

/* The numbers are ONNX's. A bool is one byte, 0 or 1. */
enum coldpress_dtype {
    COLDPRESS_FLOAT32 = 1, COLDPRESS_UINT8 = 2, COLDPRESS_INT8 = 3, COLDPRESS_UINT16 = 4, COLDPRESS_INT16 = 5,
    COLDPRESS_INT32 = 6, COLDPRESS_INT64 = 7, COLDPRESS_BOOL = 9, COLDPRESS_FLOAT16 = 10, COLDPRESS_FLOAT64 = 11,
    COLDPRESS_UINT32 = 12, COLDPRESS_UINT64 = 13, COLDPRESS_BFLOAT16 = 16
};

/* Elements are packed, with the last dimension innermost. The struct is 96 bytes on every target. */
typedef struct coldpress_tensor {
    int64_t dtype;
    int64_t rank;
    int64_t shape[COLDPRESS_MAX_RANK];
    int64_t bytes; /* at `data`; it must be what the shape needs */
    const void *data;
} coldpress_tensor;

/* An instance, with its own threads and working memory. Any number can run at once, each for one caller at a time. */
typedef struct coldpress_model coldpress_model;

#endif /* the types */

#ifdef __cplusplus
extern "C" {
#endif

/* Every function that returns int32_t returns a coldpress_status, but for the version and the two counts. */

int32_t coldpress_interface_version(void);

/* JSON, with the inputs, the outputs, the range of each free size, and the name of the weights' file if there is one. */
const char *coldpress_description(void);

int32_t coldpress_input_count(void);
int32_t coldpress_output_count(void);

/* A size that is not fixed is -1, and then so is `bytes`. `name` may be NULL. */
int32_t coldpress_describe_input(int32_t index, coldpress_tensor *tensor, const char **name);
int32_t coldpress_describe_output(int32_t index, coldpress_tensor *tensor, const char **name);

/*
 * `weights_path` is NULL if the weights are embedded. The file is checked and mapped, so while an instance lives it may
 * be removed or renamed over, but not written to. With `threads` 0, it uses every processor that it may, up to 16.
 */
int32_t coldpress_create(coldpress_model **model, const char *weights_path, int32_t threads);

/* From the contents of the weights' file, which must stay unchanged until the instance is freed. */
int32_t coldpress_create_from_memory(coldpress_model **model, const void *weights, int64_t bytes, int32_t threads);

/*
 * Allocates nothing. The outputs are filled in, and point into the instance: they last until its next run, reserve or
 * free, and must be copied before they are given back as inputs.
 */
int32_t coldpress_run(coldpress_model *model, const coldpress_tensor *inputs, int32_t input_count,
                      coldpress_tensor *outputs, int32_t output_count);

/*
 * Makes sure of working memory for inputs of these shapes; their `data` is not looked at. It is needed only after
 * COLDPRESS_NOT_RESERVED, since `create` reserves for the sizes' stated maxima, or else up to 1 GiB of address space.
 */
int32_t coldpress_reserve(coldpress_model *model, const coldpress_tensor *inputs, int32_t input_count);

/* Why the instance's last call failed, or "". With NULL, why the last call that had no instance did. */
const char *coldpress_last_error(const coldpress_model *model);

/* Ends its threads and frees its memory. NULL is allowed. */
int32_t coldpress_free(coldpress_model *model);

#ifdef __cplusplus
}
#endif
