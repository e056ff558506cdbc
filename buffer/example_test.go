package buffer_test

import (
	"encoding/binary"
	"fmt"
	"os"

	"github.com/headrace/headrace/pool"
)

// A slice keeps the segment out of the pool after the buffer has been released.
func ExampleBuffer_Slice() {
	budget, _ := pool.NewGlobal(pool.DefaultConfig())
	defer budget.Close()
	local, _ := budget.NewLocal(pool.DefaultLocalConfig(pool.Share{Required: 1, Max: 1}))

	b, _ := local.TryGet()
	fmt.Fprintln(b, "key=value")
	value := b.Slice(4, b.Len())
	b.Release()

	_, _ = value.WriteTo(os.Stdout)
	fmt.Println("in use:", local.Stats().InUse)
	value.Release()
	fmt.Println("in use:", local.Stats().InUse)
	// Output:
	// value
	// in use: 1
	// in use: 0
}

// Append-style encoders write straight into the segment, if there is room.
func ExampleBuffer_SetLen() {
	budget, _ := pool.NewGlobal(pool.DefaultConfig())
	defer budget.Close()
	local, _ := budget.NewLocal(pool.DefaultLocalConfig(pool.Share{Required: 1, Max: 1}))

	b, _ := local.TryGet()
	defer b.Release()
	if b.Cap()-b.Len() >= 4 {
		b.SetLen(len(binary.BigEndian.AppendUint32(b.Bytes(), 258)))
	}
	fmt.Printf("%x\n", b.Bytes())
	// Output: 00000102
}
