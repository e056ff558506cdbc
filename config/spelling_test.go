package config

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// editsByDefinition tries every edit.
func editsByDefinition(a, b string) int {
	switch {
	case a == "" || b == "":
		return len(a) + len(b)
	case a[0] == b[0]:
		return editsByDefinition(a[1:], b[1:])
	}
	return 1 + min(editsByDefinition(a[1:], b[1:]), editsByDefinition(a[1:], b), editsByDefinition(a, b[1:]))
}

func TestDistanceIsExactUpToItsLimit(t *testing.T) {
	require.Equal(t, 3, distance("kitten", "sitting", 10))
	random := rand.New(rand.NewPCG(1, 2))
	word := func() string {
		letters := make([]byte, random.IntN(7))
		for i := range letters {
			letters[i] = "abc"[random.IntN(3)]
		}
		return string(letters)
	}
	for range 5000 {
		a, b, limit := word(), word(), random.IntN(7)
		require.Equal(t, min(editsByDefinition(a, b), limit+1), distance(a, b, limit), "%q, %q, %d", a, b, limit)
	}
}
