package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/headrace/headrace/failover"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

const sec = time.Second

var (
	epoch   = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	errBoom = errors.New("boom")
)

// chain builds a graph from words such as "a2 = b2 * c1 | d1". A name is one letter and
// a parallelism. An edge is pointwise (=), all-to-all (*) or blocking (|), or absent (,).
func chain(t testing.TB, text string) *failover.Graph {
	var b failover.Builder
	words := strings.Fields(text)
	for i := 0; i < len(words); i += 2 {
		b.Operator(words[i][:1], int(words[i][1]-'0'))
		if i == 0 || words[i-1] == "," {
			continue
		}
		pattern, exchange := failover.AllToAll, failover.Pipelined
		switch words[i-1] {
		case "=":
			pattern = failover.Pointwise
		case "|":
			exchange = failover.Blocking
		}
		b.Connect(words[i-2][:1], words[i][:1], pattern, exchange)
	}
	graph, err := b.Build()
	require.NoError(t, err)
	return graph
}

// sent returns what arrives when a value crosses a connection.
func sent[T any](t *testing.T, value T) (arrived T) {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &arrived))
	return arrived
}

// noise returns bytes that depend on the seed alone.
func noise(size int, seed ...any) []byte {
	var key [32]byte
	copy(key[:], fmt.Sprintln(seed...))
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(data)
	return data
}

func copyOf(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.Copy(w, bytes.NewReader(data))
		return err
	}
}

func load(t *testing.T, store Store, blob Blob) ([]byte, error) {
	r, err := blob.Open(t.Context(), store)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}
