/*
 * The calls of ColdpressModel.m. Build it with `mex coldpress_mex.c -ldl`, in MATLAB or Octave.
 *
 *     [id, description, dtypes, ranks] = coldpress_mex('open', path, weights, threads, prefix)
 *     outputs = coldpress_mex('run', id, inputs)
 *     coldpress_mex('close', id)
 *
 * `inputs` and `outputs` are cells with a column for each tensor: its dtype, its shape, and its bytes as uint8.
 */
#include "coldpress_loader.h"
#include "mex.h"

/* Callers hold numbers, so that a stale one is refused and not followed. */
typedef struct Entry {
    coldpress_session session;
    double id;
    struct Entry *next;
} Entry;

static Entry *entries;
static double last_id;

static void fail(int status, const char *message) {
    static const char *const names[] = {"", "badArgument", "badType", "badShape", "badIndex", "failed", "badWeights",
                                        "noMemory", "notReserved", "busy", "badProcessor"};
    char identifier[32];
    snprintf(identifier, sizeof identifier, "coldpress:%s", names[status]);
    mexErrMsgIdAndTxt(identifier, "%s", message);
}

static void require(int holds) {
    if (!holds) fail(COLDPRESS_BAD_ARGUMENT, "these are not the arguments of coldpress_mex; use ColdpressModel");
}

static int is_doubles(const mxArray *array) { return array && mxIsDouble(array) && !mxIsComplex(array) && !mxIsSparse(array); }

static double number_of(const mxArray *array) {
    require(is_doubles(array) && mxGetNumberOfElements(array) == 1);
    return mxGetScalar(array);
}

static char *text_of(const mxArray *array) {
    require(mxIsEmpty(array) || mxIsChar(array));
    return mxIsEmpty(array) ? NULL : mxArrayToString(array);
}

static Entry **place_of(const mxArray *id) {
    Entry **place = &entries;
    while (*place && (*place)->id != number_of(id)) place = &(*place)->next;
    return place;
}

static void drop(Entry **place) {
    Entry *entry = *place;
    *place = entry->next;
    coldpress_close(&entry->session);
    free(entry);
}

static void drop_all(void) {
    while (entries) drop(&entries);
}

static void open_model(mxArray **results, const mxArray **arguments) {
    coldpress_session session;
    double threads = number_of(arguments[2]);
    int32_t count = threads >= 0 && threads <= INT32_MAX ? (int32_t)threads : -1;
    int status = coldpress_open(&session, text_of(arguments[0]), text_of(arguments[1]), count, text_of(arguments[3]));
    if (status) fail(status, session.error);
    Entry *entry = malloc(sizeof *entry);
    if (!entry) coldpress_close(&session), fail(COLDPRESS_NO_MEMORY, "there is not enough memory");
    entry->session = session, entry->id = ++last_id, entry->next = entries, entries = entry;
    if (!mexIsLocked()) mexLock(), mexAtExit(drop_all); /* so that `clear` neither ends models nor reuses their numbers */
    results[0] = mxCreateDoubleScalar(entry->id);
    results[1] = mxCreateString(session.functions.description());
    results[2] = mxCreateDoubleMatrix(1, session.functions.input_count(), mxREAL);
    results[3] = mxCreateDoubleMatrix(1, session.functions.input_count(), mxREAL);
    coldpress_tensor tensor;
    for (int number = 0; !session.functions.describe_input(number, &tensor, NULL); number++)
        mxGetPr(results[2])[number] = tensor.dtype, mxGetPr(results[3])[number] = tensor.rank;
}

static mxArray *run_model(Entry *entry, const mxArray *given) {
    if (!entry) fail(COLDPRESS_BAD_ARGUMENT, "the model has been closed");
    require(mxIsCell(given) && mxGetM(given) == 3);
    coldpress_session *session = &entry->session;
    int count = (int)mxGetN(given);
    coldpress_tensor *inputs = mxCalloc(count + 1, sizeof *inputs);
    for (int number = 0; number < count; number++) {
        const mxArray *shape = mxGetCell(given, 3 * number + 1), *bytes = mxGetCell(given, 3 * number + 2);
        coldpress_tensor *tensor = inputs + number;
        require(is_doubles(shape) && bytes && mxIsUint8(bytes));
        tensor->dtype = number_of(mxGetCell(given, 3 * number)), tensor->rank = mxGetNumberOfElements(shape);
        tensor->bytes = mxGetNumberOfElements(bytes), tensor->data = mxGetData(bytes);
        for (int axis = 0; axis < tensor->rank && axis < COLDPRESS_MAX_RANK; axis++) tensor->shape[axis] = mxGetPr(shape)[axis];
    }
    int status = coldpress_call(session, inputs, count);
    mxFree(inputs);
    if (status) fail(status, session->error);
    mxArray *outputs = mxCreateCellMatrix(3, session->output_count);
    for (int number = 0; number < session->output_count; number++) {
        const coldpress_tensor *tensor = session->outputs + number;
        mxArray *shape = mxCreateDoubleMatrix(1, tensor->rank, mxREAL);
        mxArray *bytes = mxCreateNumericMatrix(1, tensor->bytes, mxUINT8_CLASS, mxREAL);
        for (int axis = 0; axis < tensor->rank; axis++) mxGetPr(shape)[axis] = tensor->shape[axis];
        if (tensor->bytes) memcpy(mxGetData(bytes), tensor->data, tensor->bytes);
        mxSetCell(outputs, 3 * number, mxCreateDoubleScalar(tensor->dtype));
        mxSetCell(outputs, 3 * number + 1, shape);
        mxSetCell(outputs, 3 * number + 2, bytes);
    }
    return outputs;
}

void mexFunction(int wanted, mxArray *results[], int count, const mxArray *arguments[]) {
    const char *action = count ? text_of(arguments[0]) : NULL;
    require(action != NULL);
    if (!strcmp(action, "open") && count == 5 && wanted == 4) {
        open_model(results, arguments + 1);
    } else if (!strcmp(action, "run") && count == 3) {
        results[0] = run_model(*place_of(arguments[1]), arguments[2]);
    } else {
        require(!strcmp(action, "close") && count == 2);
        if (*place_of(arguments[1])) drop(place_of(arguments[1]));
    }
}
