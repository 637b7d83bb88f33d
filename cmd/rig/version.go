package main

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"hilrig/devices/usb"
)

// revision is set by the Makefile.
var revision string

// version is the revision that this binary was built from.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && revision == "" {
		return info.Main.Version
	}
	return revision
}

func versionCommand() *cobra.Command {
	c := &cobra.Command{Use: "version", Short: "Print the revision that rig was built from", Args: exactly()}
	asJSON := jsonFlag(c)
	c.RunE = func(*cobra.Command, []string) error {
		about := struct {
			Revision string `json:"revision"`
			Go       string `json:"go"`
			Arch     string `json:"arch"`
			Lacks    string `json:"lacks,omitempty"`
		}{Revision: version(), Go: runtime.Version(), Arch: runtime.GOARCH}
		if err := usb.CanOpen(); err != nil {
			about.Lacks = err.Error()
		}
		if *asJSON {
			return printJSON(os.Stdout, about)
		}
		fmt.Printf("rig %s (%s, %s)\n", about.Revision, about.Go, about.Arch)
		if about.Lacks != "" {
			fmt.Println(about.Lacks)
		}
		return nil
	}
	return c
}
