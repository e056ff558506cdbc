package invalid_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/internal/invalid"
)

func TestFieldIsNamedAndRecoverable(t *testing.T) {
	err := fmt.Errorf("restart: %w", invalid.Field("Exponential.Jitter", 1.5, "0 to 1"))
	require.EqualError(t, err, "restart: Exponential.Jitter is 1.5, want 0 to 1")

	var field *invalid.FieldError
	require.ErrorAs(t, err, &field)
	require.Equal(t, "Exponential.Jitter", field.Field)
}
