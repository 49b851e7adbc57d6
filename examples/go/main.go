// coldpress bindings go -o coldpress && go mod init example && go run .
package main

import (
	"fmt"
	"log"

	"example/coldpress"
)

func main() {
	model, err := coldpress.Open("model.so", coldpress.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()

	flowers := []float32{5.1, 3.5, 1.4, 0.2, 6.7, 3.0, 5.2, 2.3}
	outputs, err := model.Run(coldpress.Tensor{Shape: []int{2, 4}, Data: flowers})
	if err != nil {
		log.Fatal(err)
	}
	for chances := outputs[0].Data.([]float32); len(chances) > 0; chances = chances[3:] {
		fmt.Printf("%f %f %f\n", chances[0], chances[1], chances[2])
	}
}
