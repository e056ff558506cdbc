package conformance

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func vectorPath(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("HEADRACE_VECTORS"), "testdata"), name)
}

// readVectors decodes every line of a vector file, and fails if there is none.
func readVectors[V any](t *testing.T, name string) []V {
	t.Helper()
	file, err := os.Open(vectorPath(name))
	require.NoError(t, err)
	defer file.Close()

	var vectors []V
	for decoder := json.NewDecoder(file); decoder.More(); {
		var vector V
		require.NoError(t, decoder.Decode(&vector), "%s, vector %d", name, len(vectors)+1)
		vectors = append(vectors, vector)
	}
	require.NotEmpty(t, vectors, "%s has no vectors", name)
	return vectors
}

// matched is the outcome of a vector that we answer as Flink does. Any other
// outcome names the rule by which we differ on purpose.
const matched = "matched"

// tally counts vectors by outcome.
type tally map[string]int

// newTally returns a tally that is logged when the test ends.
func newTally(t *testing.T) tally {
	t.Helper()
	counts := tally{}
	t.Cleanup(func() {
		for _, outcome := range slices.Sorted(maps.Keys(counts)) {
			t.Logf("%5d %s", counts[outcome], outcome)
		}
	})
	return counts
}
