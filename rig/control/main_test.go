package control

import (
	"testing"

	"hilrig/fixtures/guest"
)

func TestMain(m *testing.M) { guest.Main(m) }
