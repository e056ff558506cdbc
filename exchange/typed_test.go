package exchange_test

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange"
	xt "github.com/headrace/headrace/internal/exchangetest"
)

func appendText(data []byte, text string) []byte { return append(data, text...) }

func TestTypedValuesOfAnySizeArrive(t *testing.T) {
	var want []string
	for i := range 200 {
		want = append(want, string(xt.Record(0, i, i*i%701)))
	}
	xt.Each(t, func(t *testing.T, tr xt.Transport) {
		ctx := xt.Context(t)
		w, g := tr.One(t, xt.NewSetup(1, 1))
		producer := xt.Go(func() error {
			encoder := exchange.NewEncoder(w, appendText)
			for i, text := range want {
				target := []int{0, exchange.All}[i/10%2]
				err := encoder.TryWrite(target, text)
				if errors.Is(err, exchange.ErrWouldBlock) {
					err = encoder.Write(ctx, target, text)
				}
				assert.NoError(t, err)
			}
			return w.Finish()
		})
		var got []string
		decoder := exchange.NewDecoder(g, func(data []byte) (string, error) { return string(data), nil })
		for text, err := range decoder.Values(ctx) {
			require.NoError(t, err)
			got = append(got, text)
		}
		assert.Equal(t, want, got)
		producer.Succeeds(t)
		_, err := decoder.Read(ctx)
		assert.Equal(t, io.EOF, err)
	})
}

func TestUndecodableRecordIsAnErrorAndReadingGoesOn(t *testing.T) {
	ctx, e := xt.Context(t), xt.Local.Connect(t, xt.NewSetup(2, 1))
	decoder := exchange.NewDecoder(e.Gates[0], func(data []byte) (int, error) {
		if len(data) == 0 {
			return 0, io.EOF // as encoding/binary and encoding/json do
		}
		return strconv.Atoi(string(data))
	})
	_, err := decoder.TryRead()
	require.Equal(t, exchange.ErrWouldBlock, err)
	_, err = e.Writers[1].WriteBatch(ctx, 0, bytes.Split([]byte("one,,3,four,5"), []byte(",")))
	require.NoError(t, err)
	e.Writers[1].Flush()

	_, err = decoder.Read(ctx)
	require.ErrorIs(t, err, strconv.ErrSyntax)
	require.ErrorContains(t, err, "channel 1")
	_, err = decoder.TryRead()
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.NotErrorIs(t, err, io.EOF)

	var failed []bool
	for _, err := range decoder.Values(ctx) {
		failed = append(failed, err != nil)
	}
	assert.Equal(t, []bool{false, true}, failed, "a range ends after an error")
	value, err := decoder.Read(ctx)
	require.NoError(t, err)
	assert.Equal(t, 5, value)
}

func TestOneBigValueDoesNotBurdenTheEncoder(t *testing.T) {
	ctx, setup := xt.Context(t), xt.NewSetup(1, 1)
	setup.SegmentSize, setup.Segments = 32<<10, 16
	w, g := xt.Local.One(t, setup)
	reader := xt.Go(func() error {
		for _, err := range g.Records(ctx) {
			assert.NoError(t, err)
		}
		return nil
	})
	var room int
	encoder := exchange.NewEncoder(w, func(data []byte, size int) []byte {
		room = cap(data)
		return append(data, make([]byte, size)...)
	})
	require.NoError(t, encoder.Write(ctx, 0, bigRecord))
	for range 20 {
		require.NoError(t, encoder.Write(ctx, 0, 10))
	}
	runtime.GC()
	require.NoError(t, encoder.Write(ctx, 0, 10))
	assert.Less(t, room, bigRecord/8, "allocated for a value of 10 bytes")
	require.NoError(t, errors.Join(w.Finish(), reader.Wait()))
}
