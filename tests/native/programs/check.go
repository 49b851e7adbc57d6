// `test_bindings.py` says what the libraries compute.
package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"reflect"
	"runtime"
	"strings"

	. "example/coldpress"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func same(found, wanted any) {
	if !reflect.DeepEqual(found, wanted) {
		panic(fmt.Sprint(found, wanted))
	}
}

func refused(status Status, words string) func(any, error) {
	return func(_ any, err error) {
		var own *Error
		if !errors.As(err, &own) || own.Status != status || !strings.Contains(err.Error(), words) {
			panic(fmt.Sprint(words, err))
		}
	}
}

func tensor(data any, shape ...int) Tensor {
	return Tensor{Shape: append([]int{}, shape...), Data: data}
}

func main() {
	model := must(Open("cube.so", Options{Threads: 2, Prefix: "mine"}))
	cube := tensor([]float32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, 2, 2, 3)
	index, scale := tensor([]int64{4, 0}, 2), tensor([]float32{2})
	outputs := must(model.Run(cube, index, scale))
	many := must(model.Run(tensor(make([]float32, 30000), 5000, 2, 3), tensor(make([]int64, 5000), 5000), scale))
	same(many[0].Shape, []int{5000, 3})
	same(outputs, []Tensor{tensor([]float32{406, 408, 410, 18, 20, 22}, 2, 3), tensor([]float32{66}), tensor([]float32{}, 0)})
	same(strings.Contains(model.Description(), `"cube"`), true)

	refused(BadIndex, "index 5")(model.Run(cube, tensor([]int64{5, 0}, 2), scale))
	refused(BadShape, "'cube'")(model.Run(tensor(cube.Data, 2, 3, 2), index, scale))
	refused(BadShape, "bytes")(model.Run(tensor([]float32(nil), 2, 2, 3), index, scale))
	refused(BadShape, "9 dimensions")(model.Run(tensor(cube.Data, make([]int, 9)...), index, scale))
	refused(BadType, "'index'")(model.Run(cube, cube, scale))
	refused(BadType, "[]int,")(model.Run(cube, tensor([]int{4, 0}, 2), scale))
	refused(BadType, "nil")(model.Run(Tensor{}, index, scale))
	refused(BadArgument, "3 inputs")(model.Run())
	refused(BadArgument, "prefix")(Open("cube.so", Options{}))
	refused(BadArgument, "missing.so")(Open("missing.so", Options{}))
	refused(BadArgument, "not a whole")(Open("truncated.so", Options{}))
	refused(BadWeights, "cube.h: ")(Open("cube.so", Options{Weights: "cube.h", Prefix: "mine"}))

	results := make(chan []Tensor)
	for turn := 0; turn < 400; turn++ {
		go func() { results <- must(model.Run(cube, index, scale)) }()
	}
	for turn := 0; turn < 400; turn++ {
		same(<-results, outputs)
	}
	same(model.Close(), model.Close())
	refused(BadArgument, "closed")(model.Run(cube, index, scale))

	types := must(Open("kinds.so", Options{}))
	same(os.Rename("later.so", "kinds.so"), nil)
	same(must(must(Open("kinds.so", Options{Weights: "cube.so.weights", Prefix: "mine"})).Run(cube, index, scale)), outputs)
	runtime.GC()
	var given []Tensor
	for _, data := range []any{
		[]float32{1, 3e38}, []float64{1, 1e300}, []bool{false, true}, []int8{1, -2}, []int16{1, -2}, []int32{1, -2},
		[]int64{1, math.MinInt64}, []uint8{1, 255}, []uint16{1, 65535}, []uint32{1, math.MaxUint32},
		[]uint64{1, math.MaxUint64}, []Float16{0x3c00, 0xc100}, []BFloat16{0x3f80, 0xc020},
	} {
		given = append(given, tensor(data, 2))
	}
	all := must(types.Run(given...))
	for _, each := range given {
		reflect.Swapper(each.Data)(0, 1)
	}
	same(all, append(given, tensor([]float32{2, -5}, 2)))
	fmt.Println("checked")
}
