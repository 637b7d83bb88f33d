package power_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"hilrig/devices"
	"hilrig/devices/power"
	"hilrig/fixtures/emulated"
	"hilrig/fixtures/guest"
)

const password = `s3cret &"=`

func serve(t *testing.T, handler http.Handler) (*httptest.Server, power.Web) {
	t.Setenv("PLUG_PASSWORD", password)
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server, power.Web{Host: server.Listener.Addr().String(), PasswordEnv: "PLUG_PASSWORD"}
}

func TestPlugs(t *testing.T) {
	tasmota := func(w power.Web, n int) power.Driver { return &power.Tasmota{Web: w, Relay: n} }
	shelly := func(w power.Web, n int) power.Driver { return &power.Shelly{Web: w, Relay: n} }
	for name, plug := range map[string]struct {
		play   func(*emulated.Outputs, string) http.Handler
		driver func(power.Web, int) power.Driver
		curl   []string // switches output 1 on
	}{
		"tasmota": {func(o *emulated.Outputs, p string) http.Handler { return emulated.Tasmota(o, 2, p) }, tasmota, []string{"--basic", "/cm?cmnd=Power1%20On"}},
		"shelly1": {emulated.Shelly1, shelly, []string{"--basic", "/relay/1?turn=on"}},
		"shelly2": {emulated.Shelly2, shelly, []string{"--digest", "/rpc/Switch.Set?id=1&on=true"}},
	} {
		t.Run(name, func(t *testing.T) {
			leaksNothing(t)
			outputs := &emulated.Outputs{}
			server, web := serve(t, plug.play(outputs, password))
			guest.Tool(t, "curl", "-q", "--noproxy", "*", "--fail", "-u", "admin:"+password, plug.curl[0], server.URL+plug.curl[1])
			if !outputs.On(1) {
				t.Error("curl did not switch the emulated plug")
			}
			fails(t, plug.driver(web, 7).Set(t.Context(), true), "relay 7")

			t.Setenv("WRONG", "wr0ng")
			for _, variable := range []string{"WRONG", "UNSET", ""} {
				err := plug.driver(power.Web{Host: web.Host, PasswordEnv: variable}, 1).Set(t.Context(), false)
				if !errors.Is(err, devices.ErrPrerequisite) || strings.Contains(err.Error(), "wr0ng") {
					t.Errorf("with password_env %q: %v", variable, err)
				}
			}
			conform(t, subject{driver: func(n int) power.Driver { return plug.driver(web, n) }, outputs: outputs, remove: server.Close})
			if err := plug.driver(web, 1).Set(t.Context(), true); strings.Contains(err.Error(), "s3cret") {
				t.Errorf("the password leaked: %v", err)
			}
		})
	}
}

func TestTasmotaWithOneRelay(t *testing.T) {
	outputs := &emulated.Outputs{}
	_, web := serve(t, emulated.Tasmota(outputs, 1, ""))
	must(t, (&power.Tasmota{Web: web}).Set(t.Context(), true))
	if !outputs.On(1) {
		t.Error("the relay is off")
	}
}

func TestTasmotaWithItsAPIOff(t *testing.T) {
	_, web := serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	fails(t, (&power.Tasmota{Web: web}).Probe(t.Context()), "SetOption128 1")
}

func TestOtherServersAreNoSwitch(t *testing.T) {
	var strays atomic.Int32
	elsewhere, _ := serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strays.Add(1) }))
	says := func(body string) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
	}
	for _, handler := range []http.Handler{
		http.RedirectHandler(elsewhere.URL, http.StatusFound), says("<html>"), says("{}"), says("null"), says(strings.Repeat("[", 1<<20)),
	} {
		_, web := serve(t, handler)
		fails(t, (&power.Tasmota{Web: web}).Set(t.Context(), false), web.Host)
		fails(t, (&power.Shelly{Web: web}).Set(t.Context(), false), web.Host)
	}
	if strays.Load() != 0 {
		t.Error("a redirect was followed")
	}
}

func TestCheck(t *testing.T) {
	for want, d := range map[string]power.Driver{
		"no http://":          &power.Tasmota{Web: power.Web{Host: "http://plug"}},
		"password_env":        &power.Shelly{Web: power.Web{Host: "admin:s3cret@plug"}},
		"usb_serial":          &power.Dcttech{Relay: 1},
		"give hub":            &power.USBHub{Port: 1},
		"not a USB port path": &power.USBHub{Hub: "1.2", Port: 1},
		"give port":           &power.USBHub{Hub: "1-2"},
		"give on and off":     &power.Command{On: []string{"true"}},
	} {
		err := d.Check()
		if fails(t, err, want); strings.Contains(fmt.Sprint(err), "s3cret") {
			t.Errorf("the password leaked: %v", err)
		}
	}
}

func TestCommand(t *testing.T) {
	outputs := &emulated.Outputs{}
	_, web := serve(t, emulated.Shelly1(outputs, ""))
	dir := t.TempDir()
	script := filepath.Join(dir, "relay")
	must(t, os.WriteFile(script, []byte("#!/bin/sh\ncurl -q --noproxy '*' -sSf http://"+web.Host+"/relay/$1 | sed 's/.*true.*/ON/; s/.*false.*/0/'\n"), 0o755))
	conform(t, subject{outputs: outputs, remove: func() { must(t, os.Remove(script)) }, driver: func(n int) power.Driver {
		args := func(query string) []string { return []string{"./relay", fmt.Sprint(n, query)} }
		return &power.Command{On: args("?turn=on"), Off: args("?turn=off"), State: args(""), Dir: dir}
	}})
}

func TestCommandFailures(t *testing.T) {
	c := &power.Command{On: []string{"sh", "-c", "echo no link >&2; exit 4"}, Off: []string{"true"}}
	fails(t, c.Set(t.Context(), true), `saying "no link"`)
	must(t, c.Set(t.Context(), false))
	if _, err := c.Get(t.Context()); !errors.Is(err, devices.ErrUnreadable) {
		t.Errorf("Get with no command gave %v", err)
	}
	c.State = []string{"echo", "maybe"}
	fails(t, c.Set(t.Context(), false), `printed "maybe"`)
	c.Off, c.Timeout = []string{"sleep", "1000"}, 50*time.Millisecond
	fails(t, c.Set(t.Context(), false), "did not finish in 50ms")
}
