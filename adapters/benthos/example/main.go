// Command example runs stream.yaml, which names the headrace buffer.
package main

import (
	"context"
	_ "embed"
	"log"

	_ "github.com/redpanda-data/benthos/v4/public/components/io"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	"github.com/redpanda-data/benthos/v4/public/service"

	_ "github.com/headrace/headrace/adapters/benthos"
)

//go:embed stream.yaml
var file string

func main() {
	builder := service.NewStreamBuilder()
	if err := builder.SetYAML(file); err != nil {
		log.Fatal(err)
	}
	stream, err := builder.Build()
	if err != nil {
		log.Fatal(err)
	}
	if err := stream.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
