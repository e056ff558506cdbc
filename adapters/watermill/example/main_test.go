package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryOrderIsBilled(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	require.Contains(t, out.String(), "10000 invoices")
}
