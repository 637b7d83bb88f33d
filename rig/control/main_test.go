package control

import (
	"testing"

	"hilrig/fixtures/sandbox"
)

func TestMain(m *testing.M) { sandbox.Main(m) }
