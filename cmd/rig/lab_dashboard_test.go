package main

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"hilrig/fixtures/browser"
	"hilrig/fixtures/labnet"
	"hilrig/rig/lab"
)

var screenshots = flag.String("screenshots", "", "save the dashboard's pages in this folder")

const markup = `<i>"a\b"</i>`

const dashboardProfile = `name: '` + markup + `'
params: {want: ok hello}
suites:
  - name: echo
    platform: played
    steps: [{send: {line: hello, expect: "${want}", within: 2s}}]
`

// serveHere starts a lab of one machine with two played boards, and returns its dashboard's URL.
func serveHere(m *labnet.Machine, args ...string) (*labnet.Process, string) {
	p := m.Serve(append([]string{"--listen", "127.0.0.1:0", "--name", "desk"}, args...)...)
	m.AwaitBoards(2, lab.Free)
	return p, regexp.MustCompile(`msg=dashboard url=(\S+)`).FindStringSubmatch(p.Stderr())[1]
}

func newLabDesk(t *testing.T) *labnet.Machine {
	m := labnet.New(t, "rig").Here("desk")
	m.Play(2)
	m.Write("p.yaml", dashboardProfile)
	return m
}

// runHere makes a run, and waits for the server to have unpacked its copy.
func runHere(t *testing.T, m *labnet.Machine, status int, args ...string) {
	m.Start(append([]string{"run", "p.yaml", "--lab", labnet.LabFile}, args...)...).Ends(status)
	labnet.Until(t, "the run to end", func() bool { return !m.State().Runs[0].Ended.IsZero() })
}

func invited(t *testing.T, m *labnet.Machine, role string) lab.Pass {
	m.Start("invite", role+"1", "--role", role, "--out", role+".lab").Ends(0)
	pass, err := lab.ReadPass(m.Path(role + ".lab"))
	if err != nil {
		t.Fatal(err)
	}
	return pass
}

func TestDashboardInABrowser(t *testing.T) {
	t.Parallel()
	m := newLabDesk(t)
	server, site := serveHere(m)
	invited(t, m, "viewer")
	runHere(t, m, 0)
	for range 2 {
		runHere(t, m, 1, "--set", "want=goodbye")
	}
	p := browser.Open(t, site+"/history")
	shows := func(name, selector string, texts ...string) {
		t.Helper()
		p.Await(selector)
		for _, text := range texts {
			p.Until(`document.querySelector("` + selector + `").innerText.includes(String.raw` + "`" + text + "`)")
		}
		if p.Count("i") > 0 {
			t.Errorf("%s: a user's text became markup", name)
		}
		if *screenshots != "" {
			p.Screenshot(filepath.Join(*screenshots, name+".png"))
		}
	}
	shows("sign-in", "#sign-in", "Your lab file")
	p.Choose("#file", m.Path("viewer.lab"))
	shows("history", "#profiles", markup, "1 of 3")
	p.Click("#findings a")
	shows("case", "#results", "timeout", "goodbye")

	// The report runs in its sandbox, and its links still lead to the evidence.
	p.Click("#results a")
	shows("report", ".verdict", "FAIL")
	var origin string
	if p.Eval("origin", &origin); origin != "null" {
		t.Errorf("an uploaded page has the origin %s", origin)
	}
	p.Click("#grid tbody button")
	p.Click("#case form button")
	p.Until(`!document.querySelector("#case").open`)
	p.Click(".log a")
	shows("log", "body > pre", "ok hello")

	// The page follows the lab by itself.
	p.Go(site)
	m.Start("maintenance", "desk/b1", "on", "--reason", markup).Ends(0)
	m.Start("lease", "desk/b0", "--lab", labnet.LabFile, "--", "sleep", "1000")
	m.AwaitBoards(1, lab.Held)
	waiting := m.Start("run", "p.yaml", "--lab", labnet.LabFile)
	shows("overview", "#queue", "echo", "admin")
	shows("overview", "#boards", "a lease until", markup)
	p.Dark(true)
	shows("dark", "#runs", "running", "1 failed")
	waiting.Signal(syscall.SIGINT)
	waiting.Ends(130)

	m.Start("maintenance", "desk/b1", "off").Ends(0)
	p.Click(`a[href="/console/desk/b1"]`)
	p.Await("#console[data-connected]")
	labnet.Until(t, "the console's output", func() bool {
		m.Start("send", "desk/b1", markup, "--expect", "ok", "--lab", labnet.LabFile).Ends(0)
		return strings.Contains(p.Text("#console"), "ok "+markup)
	})
	shows("console", "#console")

	p.Go(site)
	m.Start("invite", "viewer1", "--revoke").Ends(0)
	p.Await("#sign-in")
	p.Choose("#file", m.Path("viewer.lab"))
	p.Await("#refusal")
	p.Choose("#file", m.Path(labnet.LabFile))
	p.Await("#boards")
	server.Kill()
	shows("stale", "#stale", "out of date")
}

// fetch makes a request, follows no redirect, and requires a status.
func fetch(t *testing.T, via http.RoundTripper, request *http.Request, status int) (*http.Response, string) {
	t.Helper()
	response, err := via.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	if response.StatusCode != status {
		t.Errorf("%s: status %d, want %d: %s", request.URL, response.StatusCode, status, body)
	}
	return response, string(body)
}

func TestDashboardAdmitsOnlyMembers(t *testing.T) {
	t.Parallel()
	m := newLabDesk(t)
	_, site := serveHere(m, "--dashboard", "0.0.0.0:0")
	viewer, agent := invited(t, m, "viewer"), invited(t, m, "agent")
	runHere(t, m, 0)
	run := "/runs/" + m.State().Runs[0].ID
	site = regexp.MustCompile(`^https://.*:`).ReplaceAllString(site, "https://localhost:")
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM([]byte(viewer.Certificate))
	web := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}}
	get := func(path string, as lab.Pass, status int) string {
		t.Helper()
		request, _ := http.NewRequest(http.MethodGet, site+path, nil)
		if as.Name != "" {
			request.SetBasicAuth(as.Name, as.Secret)
		}
		_, body := fetch(t, web, request, status)
		return body
	}
	for _, path := range []string{"/", "/history", "/case?name=echo", "/metrics", "/console/desk/b0", "/output/desk/b0", run + "/results.json"} {
		for _, stranger := range []lab.Pass{{}, agent, {Name: viewer.Name}, {Name: viewer.Name, Secret: agent.Secret}} {
			if body := get(path, stranger, http.StatusUnauthorized); strings.Contains(body, "played") {
				t.Errorf("%s told a stranger of the lab", path)
			}
		}
	}
	get(run+"/results.json", viewer, http.StatusOK)
	for _, path := range []string{run + "/..%2F..%2Fadmin.lab", "/runs/..%2F/admin.lab", run + "/suites", "/console/desk/b9", "/case?name=none"} {
		get(path, viewer, http.StatusNotFound)
	}
	get("/history?window=soon", viewer, http.StatusBadRequest)

	parse := exec.Command("/usr/bin/python3", "-c", `import sys, prometheus_client.parser as p
for family in p.text_string_to_metric_families(sys.stdin.read()):
    for s in family.samples: print(s.name, *s.labels.values(), s.value)`)
	parse.Stdin = strings.NewReader(get("/metrics", viewer, http.StatusOK))
	samples, err := parse.CombinedOutput()
	for _, want := range []string{"rig_agent_up desk 1", "desk/b1 played free 1", "desk/b1 played held 0", "rig_jobs queued 0", "rig_last_run_results " + markup + " pass 1"} {
		if err != nil || !strings.Contains(string(samples), want) {
			t.Errorf("no %q in the metrics (%v):\n%s", want, err, samples)
		}
	}

	post := func(path, from, cookie string, status int) *http.Response {
		t.Helper()
		form := url.Values{"name": {viewer.Name}, "secret": {viewer.Secret}, "next": {`//elsewhere.example/\x`}}
		request, _ := http.NewRequest(http.MethodPost, site+path, strings.NewReader(form.Encode()))
		request.Header = http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "Sec-Fetch-Site": {from}, "Cookie": {cookie}}
		response, _ := fetch(t, web, request, status)
		return response
	}
	post("/sign-in", "cross-site", "", http.StatusForbidden)
	response := post("/sign-in", "same-origin", "", http.StatusSeeOther)
	cookie := response.Cookies()[0]
	if to := response.Header.Get("Location"); to != "/%5Cx" || !cookie.Secure || !cookie.HttpOnly || strings.Contains(cookie.Value, viewer.Secret) {
		t.Errorf("signing in led to %s with %v", to, cookie)
	}
	home, _ := http.NewRequest(http.MethodGet, site, nil)
	home.AddCookie(cookie)
	fetch(t, web, home, http.StatusOK)
	post("/sign-out", "same-origin", home.Header.Get("Cookie"), http.StatusSeeOther)
	fetch(t, web, home, http.StatusUnauthorized)
}

// Rule 30.
func TestServerPrunesOnlyWhenToldAndAtStartUp(t *testing.T) {
	t.Parallel()
	m := newLabDesk(t)
	server, _ := serveHere(m)
	for range 3 {
		runHere(t, m, 0)
	}
	newest := m.State().Runs[0].ID
	for _, step := range []struct {
		flags []string
		left  int
	}{{nil, 3}, {[]string{"--prune-older-than", "1h"}, 3}, {[]string{"--prune-keep", "2"}, 2}, {[]string{"--prune-older-than", "1ms", "--prune-keep", "1"}, 1}} {
		server.Signal(syscall.SIGTERM)
		server.Ends(0)
		server, _ = serveHere(m, step.flags...)
		labnet.Until(t, "pruning", func() bool { return len(m.State().Runs) <= step.left })
		folders, _ := os.ReadDir(m.Path("state/rig/lab/runs"))
		if len(folders) != step.left || m.State().Runs[0].ID != newest {
			t.Fatalf("with %q, these are left: %v", step.flags, folders)
		}
	}
	m.Start("audit").Ends(0, "prune")
}
