// Package coldpress runs a library that Coldpress exported.
//
//	model, err := coldpress.Open("model.so", coldpress.Options{})
//	defer model.Close()
//	outputs, err := model.Run(coldpress.Tensor{Shape: []int{1, 784}, Data: pixels})
//	logits := outputs[0].Data.([]float32)
package coldpress

// #cgo linux LDFLAGS: -ldl
// #include "coldpress_loader.h"
// static const char *description_of(coldpress_session *session) { return session->functions.description(); }
import "C"

import (
	"fmt"
	"reflect"
	"runtime"
	"sync"
	"unsafe"
)

// Status is the C interface's.
type Status int

const (
	BadArgument  Status = C.COLDPRESS_BAD_ARGUMENT
	BadType      Status = C.COLDPRESS_BAD_TYPE
	BadShape     Status = C.COLDPRESS_BAD_SHAPE
	BadIndex     Status = C.COLDPRESS_BAD_INDEX
	Failed       Status = C.COLDPRESS_FAILED
	BadWeights   Status = C.COLDPRESS_BAD_WEIGHTS
	NoMemory     Status = C.COLDPRESS_NO_MEMORY
	BadProcessor Status = C.COLDPRESS_BAD_PROCESSOR
)

// Error is the type of every error from this package.
type Error struct {
	Status  Status
	Message string
}

func (e *Error) Error() string { return "coldpress: " + e.Message }

// Float16 and BFloat16 hold the bits of floats that Go lacks.
type (
	Float16  uint16
	BFloat16 uint16
)

// Tensor's Data is a slice, such as a []float32, with the last dimension innermost.
type Tensor struct {
	Shape []int
	Data  any
}

var sliceTypes = map[C.int64_t]reflect.Type{
	C.COLDPRESS_FLOAT32:  reflect.TypeOf([]float32{}),
	C.COLDPRESS_FLOAT64:  reflect.TypeOf([]float64{}),
	C.COLDPRESS_FLOAT16:  reflect.TypeOf([]Float16{}),
	C.COLDPRESS_BFLOAT16: reflect.TypeOf([]BFloat16{}),
	C.COLDPRESS_BOOL:     reflect.TypeOf([]bool{}),
	C.COLDPRESS_INT8:     reflect.TypeOf([]int8{}),
	C.COLDPRESS_INT16:    reflect.TypeOf([]int16{}),
	C.COLDPRESS_INT32:    reflect.TypeOf([]int32{}),
	C.COLDPRESS_INT64:    reflect.TypeOf([]int64{}),
	C.COLDPRESS_UINT8:    reflect.TypeOf([]uint8{}),
	C.COLDPRESS_UINT16:   reflect.TypeOf([]uint16{}),
	C.COLDPRESS_UINT32:   reflect.TypeOf([]uint32{}),
	C.COLDPRESS_UINT64:   reflect.TypeOf([]uint64{}),
}

// Options may be left at their zero values.
type Options struct {
	Weights string // a side file, if it is not beside the library
	Threads int32  // 0 for all
	Prefix  string // of the functions' names, if one was chosen
}

// Model is one instance. Calls from several goroutines take turns; open one for each to run them at once.
type Model struct {
	description string
	mutex       sync.Mutex
	session     *C.coldpress_session
}

func textOrNull(text string) *C.char {
	if text == "" {
		return nil
	}
	return C.CString(text)
}

// Open loads a shared library.
func Open(path string, options Options) (*Model, error) {
	texts := []*C.char{textOrNull(path), textOrNull(options.Weights), textOrNull(options.Prefix)}
	for _, text := range texts {
		defer C.free(unsafe.Pointer(text))
	}
	model := &Model{session: new(C.coldpress_session)}
	if status := C.coldpress_open(model.session, texts[0], texts[1], C.int32_t(options.Threads), texts[2]); status != 0 {
		return nil, model.failure(status)
	}
	model.description = C.GoString(C.description_of(model.session))
	runtime.SetFinalizer(model, (*Model).Close)
	return model, nil
}

func (m *Model) failure(status C.int32_t) error {
	return &Error{Status(status), C.GoString(&m.session.error[0])}
}

// Description is JSON, with the inputs, the outputs and the range of each free size.
func (m *Model) Description() string { return m.description }

func bytesOf(slice reflect.Value) []byte {
	return unsafe.Slice((*byte)(slice.UnsafePointer()), slice.Len()*int(slice.Type().Elem().Size()))
}

// Run gives the outputs, which belong to the caller.
func (m *Model) Run(inputs ...Tensor) ([]Tensor, error) {
	given := make([]C.coldpress_tensor, len(inputs)+1)
	for number, input := range inputs {
		tensor := &given[number]
		for dtype, sliceType := range sliceTypes {
			if sliceType == reflect.TypeOf(input.Data) {
				tensor.dtype = dtype
			}
		}
		if tensor.dtype == 0 {
			return nil, &Error{BadType, fmt.Sprintf("input %d holds %T, not a slice such as []float32 or []int64", number, input.Data)}
		}
		for axis := 0; axis < len(input.Shape) && axis < C.COLDPRESS_MAX_RANK; axis++ {
			tensor.shape[axis] = C.int64_t(input.Shape[axis])
		}
		// It is copied, since C may not be given a pointer to pointers into Go's memory.
		data := bytesOf(reflect.ValueOf(input.Data))
		tensor.rank, tensor.bytes, tensor.data = C.int64_t(len(input.Shape)), C.int64_t(len(data)), C.CBytes(data)
		defer C.free(tensor.data)
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if status := C.coldpress_call(m.session, &given[0], C.int32_t(len(inputs))); status != 0 {
		return nil, m.failure(status)
	}
	outputs := make([]Tensor, m.session.output_count)
	for number, tensor := range unsafe.Slice(m.session.outputs, len(outputs)) {
		shape, count := make([]int, tensor.rank), 1
		for axis := range shape {
			shape[axis] = int(tensor.shape[axis])
			count *= shape[axis]
		}
		data := reflect.MakeSlice(sliceTypes[tensor.dtype], count, count)
		copy(bytesOf(data), unsafe.Slice((*byte)(tensor.data), tensor.bytes))
		outputs[number] = Tensor{shape, data.Interface()}
	}
	return outputs, nil
}

// Close ends its threads and frees its memory now, and not when it is collected.
func (m *Model) Close() error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	C.coldpress_close(m.session)
	return nil
}
