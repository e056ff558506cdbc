// Command example sends 100 MB of orders through a Watermill router within a budget
// of 8 MiB. The publisher is faster than the handler, and so it has to wait.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"

	headrace "github.com/headrace/headrace/adapters/watermill"
	"github.com/headrace/headrace/pool"
)

const orders, orderSize = 10_000, 10_000

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	config := pool.DefaultConfig()
	config.Memory = 8 << 20
	budget, err := pool.NewGlobal(config)
	if err != nil {
		return err
	}
	pubSub, err := headrace.New(budget, headrace.DefaultConfig())
	if err != nil {
		return err
	}
	defer pubSub.Close()

	router, err := message.NewRouter(message.RouterConfig{}, nil)
	if err != nil {
		return err
	}
	router.AddHandler("bill", "orders", pubSub, "invoices", pubSub, func(order *message.Message) ([]*message.Message, error) {
		return []*message.Message{message.NewMessage(order.UUID, []byte("invoice"))}, nil
	})
	invoices, err := pubSub.Subscribe(ctx, "invoices")
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return router.Run(ctx) })
	group.Go(func() error {
		for i := range orders {
			if err := pubSub.Publish("orders", message.NewMessage(strconv.Itoa(i), make([]byte, orderSize))); err != nil {
				return err
			}
		}
		return nil
	})
	received := 0
	for invoice := range invoices {
		invoice.Ack()
		if received++; received == orders {
			group.Go(router.Close)
		}
	}
	stats := budget.Stats()
	fmt.Fprintf(out, "%d invoices, with at most %d KiB of messages in memory\n", received, stats.PeakHeld*stats.SegmentSize>>10)
	return group.Wait()
}
