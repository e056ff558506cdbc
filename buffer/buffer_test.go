package buffer_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/buffer"
	"github.com/headrace/headrace/internal/invariants"
	"github.com/headrace/headrace/pool"
)

const (
	size  = 64
	stale = "headrace: buffer used after its last release"
)

// newPool returns a pool of one segment, so that every buffer has the same memory.
func newPool(t *testing.T) *pool.Local {
	t.Helper()
	budget, err := pool.NewGlobal(pool.Config{Memory: size, SegmentSize: size})
	require.NoError(t, err)
	local, err := budget.NewLocal(pool.DefaultLocalConfig(pool.Share{Required: 1, Max: 1}))
	require.NoError(t, err)
	return local
}

func filled(t *testing.T, local *pool.Local, text string) buffer.Buffer {
	t.Helper()
	b, err := local.TryGet()
	require.NoError(t, err)
	_, err = b.WriteString(text)
	require.NoError(t, err)
	return b
}

func TestWriteKeepsWhatFits(t *testing.T) {
	b := filled(t, newPool(t), "abc")
	n, err := b.Write(bytes.Repeat([]byte("x"), size-4))
	assert.Equal(t, size-4, n)
	assert.NoError(t, err)

	n, err = b.WriteString("yz")
	assert.Equal(t, 1, n)
	assert.ErrorIs(t, err, buffer.ErrFull)
	assert.EqualError(t, err, "buffer is full")
	_, err = b.Write(nil)
	assert.NoError(t, err)
	assert.Equal(t, "abc"+strings.Repeat("x", size-4)+"y", string(b.Bytes()))
}

func TestFillInPlace(t *testing.T) {
	b := filled(t, newPool(t), "ab")
	b.SetLen(len(append(b.Bytes(), "cd"...)))
	assert.Equal(t, "abcd", string(b.Bytes()))
	assert.Panics(t, func() { b.SetLen(-1) })
	assert.Panics(t, func() { b.SetLen(size + 1) })
	assert.Equal(t, 4, b.Len())
	assert.Equal(t, size, b.Cap())
}

func TestReadFrom(t *testing.T) {
	broken, long := errors.New("broken"), strings.Repeat("0123456789", 7)
	for name, c := range map[string]struct {
		reader     io.Reader
		kept, left string
		err        error
	}{
		"byte by byte":  {iotest.OneByteReader(strings.NewReader("abc")), "abc", "", nil},
		"data with EOF": {iotest.DataErrReader(strings.NewReader("abc")), "abc", "", nil},
		"failing":       {io.MultiReader(strings.NewReader("abc"), iotest.ErrReader(broken)), "abc", "", broken},
		"exact fit":     {strings.NewReader(long[:size-1]), long[:size-1], "", buffer.ErrFull},
		"too long":      {strings.NewReader(long), long[:size-1], long[size-1:], buffer.ErrFull},
	} {
		b := filled(t, newPool(t), ">")
		n, err := b.ReadFrom(c.reader)
		assert.ErrorIs(t, err, c.err, name)
		assert.EqualValues(t, len(c.kept), n, name)
		assert.Equal(t, ">"+c.kept, string(b.Bytes()), name)
		left, _ := io.ReadAll(c.reader)
		assert.Equal(t, c.left, string(left), name)
	}
}

func TestLastReferenceReturnsTheSegment(t *testing.T) {
	local := newPool(t)
	b := filled(t, local, "hello world")
	b.Retain()
	outer := b.Slice(3, 11)
	inner := outer.Slice(3, 6)
	for _, release := range []func(){b.Release, b.Release, outer.Release, inner.Release} {
		assert.False(t, local.IsAvailable())
		assert.Equal(t, "wor", string(inner.Bytes()))
		release()
	}
	assert.Zero(t, filled(t, local, "").Len())
}

func TestSliceStaysWithinItsBounds(t *testing.T) {
	local := newPool(t)
	b := filled(t, local, "hello")
	slice := b.Slice(1, 3)
	assert.Equal(t, 2, slice.Len())
	assert.Equal(t, 2, cap(slice.Bytes()), "an append must not reach the segment")
	for _, bounds := range [][2]int{{-1, 1}, {2, 1}, {0, 6}} {
		assert.Panics(t, func() { b.Slice(bounds[0], bounds[1]) })
	}
	assert.Panics(t, func() { slice.Slice(0, 3) })

	b.SetLen(size)
	end := b.Slice(size, size)
	assert.Empty(t, end.Bytes())
	end.Release()

	slice.Release()
	b.Release()
	assert.True(t, local.IsAvailable(), "a refused slice took a reference")
}

func TestSliceReads(t *testing.T) {
	slice := filled(t, newPool(t), "hello world").Slice(6, 11)
	assert.NoError(t, iotest.TestReader(io.NewSectionReader(slice, 0, 5), []byte("world")))
	n, err := slice.ReadAt(make([]byte, 4), 3)
	assert.Equal(t, 2, n)
	assert.Equal(t, io.EOF, err)
	_, err = slice.ReadAt(nil, -1)
	assert.Error(t, err)

	var out strings.Builder
	for range 2 {
		written, err := slice.WriteTo(&out)
		require.NoError(t, err)
		assert.EqualValues(t, 5, written)
	}
	assert.Equal(t, "worldworld", out.String())
}

func TestSlicesAreReadWhileTheOwnerAppends(t *testing.T) {
	local := newPool(t)
	for range 50 {
		b := filled(t, local, "")
		var readers sync.WaitGroup
		for i := range size {
			_, _ = b.Write([]byte{byte(i)})
			slice := b.Slice(i, i+1)
			readers.Go(func() {
				defer slice.Release()
				assert.Equal(t, []byte{byte(i)}, slice.Bytes())
			})
		}
		b.Release()
		readers.Wait()
	}
}

func everyUse(b buffer.Buffer, s buffer.Slice) map[string]func() {
	return map[string]func(){
		"Bytes":         func() { b.Bytes() },
		"Len":           func() { b.Len() },
		"Cap":           func() { b.Cap() },
		"SetLen":        func() { b.SetLen(0) },
		"Write":         func() { _, _ = b.Write([]byte("x")) },
		"WriteString":   func() { _, _ = b.WriteString("x") },
		"ReadFrom":      func() { _, _ = b.ReadFrom(strings.NewReader("x")) },
		"Slice":         func() { b.Slice(0, 0) },
		"Retain":        b.Retain,
		"Release":       b.Release,
		"Slice.Bytes":   func() { s.Bytes() },
		"Slice.Len":     func() { s.Len() },
		"Slice.Slice":   func() { s.Slice(0, 0) },
		"Slice.ReadAt":  func() { _, _ = s.ReadAt(nil, 0) },
		"Slice.WriteTo": func() { _, _ = s.WriteTo(io.Discard) },
		"Slice.Release": s.Release,
	}
}

func TestStaleHandlesPanicAndDoNoHarm(t *testing.T) {
	local := newPool(t)
	for range 3 { // a segment's first holding takes another path than the later ones
		b := filled(t, local, "old")
		slice := b.Slice(0, 3)
		slice.Release()
		b.Release()
		for name, use := range everyUse(b, slice) {
			assert.PanicsWithValue(t, stale, use, "%s on a free segment", name)
		}

		next := filled(t, local, "new")
		for name, use := range everyUse(b, slice) {
			assert.PanicsWithValue(t, stale, use, "%s on another's segment", name)
		}
		assert.Equal(t, "new", string(next.Bytes()))
		assert.Equal(t, pool.LocalStats{Size: 1, Held: 1, InUse: 1}, local.Stats())
		next.Release()
	}
}

func TestZeroValuesPanic(t *testing.T) {
	for name, use := range everyUse(buffer.Buffer{}, buffer.Slice{}) {
		assert.Panics(t, use, name)
	}
}

func TestReleasedBytesArePoisoned(t *testing.T) {
	if !invariants.Enabled {
		t.Skip("needs -tags invariants or -race")
	}
	b := filled(t, newPool(t), "secret")
	lent := b.Bytes()[:size]
	b.Retain()
	b.Release()
	assert.Equal(t, "secret", string(lent[:6]))
	b.Release()
	assert.Equal(t, bytes.Repeat([]byte{0xDB}, size), lent)
}

func TestNoMethodAllocates(t *testing.T) {
	if invariants.Enabled {
		t.Skip("leak tracing allocates")
	}
	b, scratch, source := filled(t, newPool(t), ""), make([]byte, 4), strings.NewReader("")
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		b.SetLen(0)
		_, _ = b.Write(scratch)
		_, _ = b.WriteString("text")
		source.Reset("more")
		_, _ = b.ReadFrom(source)
		b.Retain()
		b.Release()
		slice := b.Slice(2, 10)
		_, _ = slice.ReadAt(scratch, 1)
		_, _ = slice.WriteTo(io.Discard)
		slice.Release()
	}))
}
