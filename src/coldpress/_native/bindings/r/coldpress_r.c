/* The calls of coldpress.R. R has only doubles to offer, so elements are converted here. */
#define R_NO_REMAP
#include <R.h>
#include <Rinternals.h>
#include <math.h>

#include "coldpress_loader.h"

/* Each with its C type, and the range [least, beyond) that it holds. */
#define EACH_INTEGER(DO)                                                                                  \
    DO(BOOL, uint8_t, 0, 2) DO(UINT8, uint8_t, 0, 0x1p8) DO(INT8, int8_t, -0x1p7, 0x1p7)                  \
    DO(UINT16, uint16_t, 0, 0x1p16) DO(INT16, int16_t, -0x1p15, 0x1p15) DO(UINT32, uint32_t, 0, 0x1p32) \
    DO(INT32, int32_t, -0x1p31, 0x1p31) DO(UINT64, uint64_t, 0, 0x1p64) DO(INT64, int64_t, -0x1p63, 0x1p63)

/* A float of 16 bits has a sign, an exponent, and so many bits of fraction. */
static int fraction_bits(int64_t dtype) { return dtype == COLDPRESS_FLOAT16 ? 10 : 7; }

static uint16_t narrowed(double value, int fraction) {
    int bias = (1 << (14 - fraction)) - 1, infinity = 0x7fff >> fraction << fraction, sign = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value)) return isnan(value) ? 0x7fff : sign | infinity;
    int exponent = fmax(logb(value), 1 - bias);
    double bits = ldexp(exponent + bias - 1, fraction) + nearbyint(ldexp(fabs(value), fraction - exponent));
    return sign | (int)fmin(bits, infinity);
}

static double widened(uint16_t bits, int fraction) {
    int bias = (1 << (14 - fraction)) - 1, exponent = (bits & 0x7fff) >> fraction, rest = bits & ((1 << fraction) - 1);
    double size = exponent ? ldexp(rest + (1 << fraction), exponent - bias - fraction) : ldexp(rest, 1 - bias - fraction);
    if (exponent > 2 * bias) size = rest ? NAN : INFINITY;
    return bits & 0x8000 ? -size : size;
}

/* The element's size in bytes, or 0 if the type cannot hold the value. */
static int put(int64_t dtype, void *data, R_xlen_t at, double value) {
    switch (dtype) {
#define PUT(name, type, least, beyond)                                           \
    case COLDPRESS_##name:                                                       \
        if (!(value >= least && value < beyond && value == floor(value))) return 0; \
        return ((type *)data)[at] = (type)value, sizeof(type);
    EACH_INTEGER(PUT)
    case COLDPRESS_FLOAT32: return ((float *)data)[at] = (float)value, 4;
    case COLDPRESS_FLOAT64: return ((double *)data)[at] = value, 8;
    default: return ((uint16_t *)data)[at] = narrowed(value, fraction_bits(dtype)), 2;
    }
}

/* Whether a double holds it exactly. */
static int get(int64_t dtype, const void *data, R_xlen_t at, double *value) {
    switch (dtype) {
#define GET(name, type, least, beyond) \
    case COLDPRESS_##name: return (*value = ((const type *)data)[at]) < beyond && (type)*value == ((const type *)data)[at];
    EACH_INTEGER(GET)
    case COLDPRESS_FLOAT32: return *value = ((const float *)data)[at], 1;
    case COLDPRESS_FLOAT64: return *value = ((const double *)data)[at], 1;
    default: return *value = widened(((const uint16_t *)data)[at], fraction_bits(dtype)), 1;
    }
}

static SEXP pair(SEXP first, SEXP second) {
    SEXP both = Rf_allocVector(VECSXP, 2);
    SET_VECTOR_ELT(both, 0, first), SET_VECTOR_ELT(both, 1, second);
    return both;
}

static SEXP answer(int status, SEXP value) {
    PROTECT(value);
    SEXP result = pair(PROTECT(Rf_ScalarInteger(status)), value);
    UNPROTECT(2);
    return result;
}

static SEXP refusal(int status, const char *format, const char *words) {
    char message[2200];
    snprintf(message, sizeof message, format, words);
    return answer(status, Rf_mkString(message));
}

static const char *text_of(SEXP text) { return Rf_isNull(text) ? NULL : Rf_translateChar(STRING_ELT(text, 0)); }

static coldpress_session *session_of(SEXP handle) { return TYPEOF(handle) == EXTPTRSXP ? R_ExternalPtrAddr(handle) : NULL; }

static void finalize(SEXP handle) {
    coldpress_session *session = session_of(handle);
    if (!session) return;
    coldpress_close(session);
    R_Free(session);
    R_ClearExternalPtr(handle);
}

SEXP close_model(SEXP handle) { return finalize(handle), R_NilValue; }

SEXP open_model(SEXP path, SEXP weights, SEXP threads, SEXP prefix) {
    SEXP model = PROTECT(Rf_allocVector(VECSXP, 4));
    coldpress_session *session = R_Calloc(1, coldpress_session);
    R_RegisterCFinalizerEx(SET_VECTOR_ELT(model, 0, R_MakeExternalPtr(session, R_NilValue, R_NilValue)), finalize, TRUE);
    int status = coldpress_open(session, text_of(path), text_of(weights), Rf_asInteger(threads), text_of(prefix));
    if (status) return UNPROTECT(1), refusal(status, "%s", session->error);
    const coldpress_functions *own = &session->functions;
    SET_VECTOR_ELT(model, 1, Rf_mkString(own->description()));
    SEXP ranks = SET_VECTOR_ELT(model, 2, Rf_allocVector(INTSXP, own->input_count()));
    SEXP outputs = SET_VECTOR_ELT(model, 3, Rf_allocVector(STRSXP, own->output_count()));
    SEXP inputs = PROTECT(Rf_allocVector(STRSXP, own->input_count()));
    coldpress_tensor tensor;
    const char *name;
    for (int number = 0; !own->describe_input(number, &tensor, &name); number++)
        INTEGER(ranks)[number] = (int)tensor.rank, SET_STRING_ELT(inputs, number, Rf_mkCharCE(name, CE_UTF8));
    for (int number = 0; !own->describe_output(number, &tensor, &name); number++)
        SET_STRING_ELT(outputs, number, Rf_mkCharCE(name, CE_UTF8));
    Rf_setAttrib(ranks, R_NamesSymbol, inputs);
    return UNPROTECT(2), answer(0, model);
}

/* Each input and output is a list of its shape and its elements. */
SEXP run_model(SEXP handle, SEXP given) {
    coldpress_session *session = session_of(handle);
    if (!session) return refusal(COLDPRESS_BAD_ARGUMENT, "%s", "the model has been closed, or is from another R process");
    int count = Rf_length(given);
    coldpress_tensor *inputs = (coldpress_tensor *)R_alloc(count + 1, sizeof *inputs), *tensor = inputs;
    const char *name;
    for (int number = 0; number < count && !session->functions.describe_input(number, tensor, &name); number++, tensor++) {
        SEXP shape = VECTOR_ELT(VECTOR_ELT(given, number), 0), values = VECTOR_ELT(VECTOR_ELT(given, number), 1);
        void *data = R_alloc(XLENGTH(values) + 1, 8);
        const double *numbers = REAL(values);
        tensor->rank = XLENGTH(shape), tensor->bytes = 0, tensor->data = data;
        for (int axis = 0; axis < tensor->rank && axis < COLDPRESS_MAX_RANK; axis++) tensor->shape[axis] = REAL(shape)[axis];
        for (R_xlen_t at = 0, length = XLENGTH(values); at < length; at++) {
            int bytes = put(tensor->dtype, data, at, numbers[at]);
            if (!bytes) return refusal(COLDPRESS_BAD_TYPE, "the input '%.1000s' has a value that its type cannot hold", name);
            tensor->bytes += bytes;
        }
    }
    int status = coldpress_call(session, inputs, count);
    if (status) return refusal(status, "%s", session->error);
    SEXP outputs = PROTECT(Rf_allocVector(VECSXP, session->output_count));
    for (int number = 0; number < session->output_count; number++) {
        SEXP output = SET_VECTOR_ELT(outputs, number, pair(R_NilValue, R_NilValue));
        tensor = session->outputs + number;
        double *shape = REAL(SET_VECTOR_ELT(output, 0, Rf_allocVector(REALSXP, tensor->rank)));
        R_xlen_t length = 1;
        for (int axis = 0; axis < tensor->rank; axis++) shape[axis] = tensor->shape[axis], length *= tensor->shape[axis];
        double *numbers = REAL(SET_VECTOR_ELT(output, 1, Rf_allocVector(REALSXP, length)));
        for (R_xlen_t at = 0; at < length; at++)
            if (!get(tensor->dtype, tensor->data, at, numbers + at))
                return UNPROTECT(1), refusal(COLDPRESS_BAD_TYPE, "%s", "an output has an integer that a double cannot hold");
        if (tensor->dtype == COLDPRESS_BOOL) SET_VECTOR_ELT(output, 1, Rf_coerceVector(VECTOR_ELT(output, 1), LGLSXP));
    }
    return UNPROTECT(1), answer(0, outputs);
}
