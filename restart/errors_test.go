package restart_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/headrace/headrace/restart"
)

type verdictError struct {
	permanent bool
	cause     error
}

func (e verdictError) Error() string   { return "verdict" }
func (e verdictError) Permanent() bool { return e.permanent }
func (e verdictError) Unwrap() error   { return e.cause }

func TestAPassingErrorHidesNoPermanentOne(t *testing.T) {
	passing, lasting := verdictError{}, verdictError{permanent: true}
	assert.True(t, restart.IsPermanent(errors.Join(passing, lasting)))
	assert.True(t, restart.IsPermanent(fmt.Errorf("set-up: %w", verdictError{cause: lasting})))
	assert.True(t, restart.IsPermanent(errors.Join(passing, restart.Permanent(passing))))
	assert.False(t, restart.IsPermanent(errors.Join(passing, verdictError{cause: passing})))
	assert.False(t, restart.IsPermanent(nil))
}
