package spill_test

import (
	"context"
	"fmt"
	"log"

	"github.com/headrace/headrace/exchange"
	"github.com/headrace/headrace/exchange/spill"
	"github.com/headrace/headrace/failover"
	"github.com/headrace/headrace/pool"
)

// A producer finishes before its consumer starts, and the consumer can read twice.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	ctx, config := context.Background(), exchange.DefaultConfig()
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	check(err)
	store, err := spill.Open(spill.DefaultConfig())
	check(err)
	defer store.Close()

	writer, partition, err := store.NewWriter(budget, failover.Partition{}, 2, config)
	check(err)
	defer writer.Close()
	for i, word := range []string{"mill", "weir", "wheel"} {
		check(writer.Write(ctx, i%2, []byte(word)))
	}
	check(writer.Finish())
	check(writer.Wait(ctx))

	consume := func(target int) {
		reader, err := store.NewReader(budget)
		check(err)
		defer reader.Close()
		channel, err := reader.Channel(partition, target)
		check(err)
		gate, err := exchange.NewGate(budget, []*exchange.Channel{channel}, config)
		check(err)
		defer gate.Close()
		for record, err := range gate.Records(ctx) {
			check(err)
			fmt.Println(target, string(record))
		}
	}
	consume(0)
	consume(1)
	consume(1)
	check(partition.Remove())

	// Output:
	// 0 mill
	// 0 wheel
	// 1 weir
	// 1 weir
}
