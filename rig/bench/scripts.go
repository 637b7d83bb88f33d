package bench

import (
	"time"

	"hilrig/profiles/yamlfile"
)

// DefaultScriptTimeout bounds one of a board's scripts.
const DefaultScriptTimeout = 30 * time.Second

// Scripts are the user's programs that go with each flash of a board. Any may be left out.
type Scripts struct {
	Pre       Script `yaml:"pre"`
	PostFlash Script `yaml:"post_flash"`
	// Post runs when a board that Pre has prepared, or that was flashed, is released.
	Post Script `yaml:"post"`
}

// Script is a command, with its deadline.
type Script struct {
	Run     yamlfile.Items[string] `yaml:"run"`
	Timeout time.Duration          `yaml:"timeout"`
}

func (Script) ShortKey() string { return "run" }
