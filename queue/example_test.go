package queue_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/headrace/headrace/pool"
	"github.com/headrace/headrace/queue"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	check(err)
	q, err := queue.New(budget, queue.DefaultConfig())
	check(err)
	defer q.Close()

	check(q.Put(ctx, []byte("put")))
	room, err := q.Reserve(ctx, queue.UnknownSize)
	check(err)
	defer room.Abort()
	_, err = room.ReadFrom(strings.NewReader("streamed"))
	check(err)
	check(room.Commit())
	q.Finish()

	for {
		record, err := q.Take(ctx)
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Printf("%s, delivery %d\n", record.Bytes(), record.Deliveries())
		if record.Len() > 3 && record.Deliveries() == 1 {
			record.Nack()
		} else {
			record.Ack()
		}
	}
	// Output:
	// put, delivery 1
	// streamed, delivery 1
	// streamed, delivery 2
	// EOF
}

func ExampleNewTyped() {
	type order struct {
		customer string
		cents    int
	}
	budget, err := pool.NewGlobal(pool.DefaultConfig())
	check(err)
	orders, err := queue.NewTyped(budget, queue.DefaultConfig(), func(o order) int { return len(o.customer) })
	check(err)
	defer orders.Close()

	check(orders.TryPut(order{"north", 250}))
	item, err := orders.TryTake()
	check(err)
	fmt.Println(item.Value())
	item.Ack()
	// Output: {north 250}
}
