package dataflow

import (
	"bufio"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/checkpoint"
	"github.com/headrace/headrace/internal/watermark"
)

func TestHeaderIsPinned(t *testing.T) {
	const stored = "HDF1\x01" + "\x1a" + "\x00\x00\x00\x00\x00\x00\x01\x02" + "\x00\x00\x00\x00\x00\x00\x01\x02\x00" + "\x80\x00\x00\x00\x00\x00\x00\x00\x01" +
		"\x02" + "\x03one" + "\x00"
	lowest := watermark.New(2)
	lowest.Advance(0, 0x102)
	lowest.Idle(1)
	h := header{hasState: true, marks: lowest.Save(), staged: []string{"one", ""}}
	require.Equal(t, stored, string(h.encode()))

	read := func(text string) (header, error) {
		return readHeader(bufio.NewReader(strings.NewReader(text)), int64(len(text)))
	}
	got, err := read(stored)
	require.NoError(t, err)
	require.Equal(t, h, got)
	for _, foreign := range []string{"", stored[:len(stored)-1], `{"count": 12}`, "HDF2" + stored[4:], "HDF1\x01\xff\xff\xff\xff\xff\x7f"} {
		_, err := read(foreign)
		require.ErrorIs(t, err, checkpoint.ErrMismatch, foreign)
	}
}
