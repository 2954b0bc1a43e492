// Drives OHIF in Chromium for ohif.py: open a report, read its angles, drag a line, and save.
// Usage: node ohif.mjs JOB.json. It prints what it saw as JSON.
import { once } from "node:events";
import { createReadStream, existsSync, readFileSync, statSync } from "node:fs";
import { createServer, request as forward } from "node:http";
import { createRequire } from "node:module";
import { extname, join } from "node:path";

const job = JSON.parse(readFileSync(process.argv[2]));
const { chromium } = createRequire(join(job.packages, "/"))("playwright-core");
const TYPES = {
  ".css": "text/css",
  ".html": "text/html",
  ".js": "text/javascript",
  ".svg": "image/svg+xml",
  ".wasm": "application/wasm",
};
const CONFIG = {
  routerBasename: null,
  extensions: [],
  modes: [],
  showStudyList: true,
  maxNumberOfWebWorkers: 1,
  investigationalUseDialog: { option: "never" },
  defaultDataSourceName: "orthanc",
  dataSources: [
    {
      namespace: "@ohif/extension-default.dataSourcesModule.dicomweb",
      sourceName: "orthanc",
      configuration: {
        name: "orthanc",
        qidoRoot: "/dicom-web",
        wadoRoot: "/dicom-web",
        imageRendering: "wadors",
        thumbnailRendering: "wadors",
        enableStudyLazyLoad: true,
        omitQuotationForMultipartRequest: true,
      },
    },
  ],
};
// The shipped scripts point at a public demonstration server and load a library from the web.
const REPLACED = {
  "/app-config.js": `window.config = ${JSON.stringify(CONFIG)};`,
  "/init-service-worker.js": "",
};

/** The viewer and Orthanc's DICOMweb behind one origin. */
function serve(request, response) {
  const { pathname } = new URL(request.url, "http://localhost");
  if (pathname.startsWith("/dicom-web/")) {
    const { method, headers, url: path } = request;
    const onward = forward({ host: "127.0.0.1", port: job.pacsPort, method, headers, path });
    onward.on("response", (answer) => {
      answer.pipe(response.writeHead(answer.statusCode, answer.headers));
    });
    request.pipe(onward.on("error", () => response.destroy()));
  } else if (pathname in REPLACED) {
    response.writeHead(200, { "content-type": TYPES[".js"] }).end(REPLACED[pathname]);
  } else {
    const wanted = join(job.viewer, pathname);
    const isFile = existsSync(wanted) && statSync(wanted).isFile();
    const file = isFile ? wanted : join(job.viewer, "index.html");
    response.writeHead(200, { "content-type": TYPES[extname(file)] ?? "application/octet-stream" });
    createReadStream(file).pipe(response);
  }
}

/** Runs in the page: each Cobb angle as OHIF works it out, and where its handles are drawn. */
function readAngles() {
  const { viewport } = window.cornerstone.getEnabledElements()[0];
  const { left, top } = viewport.element.getBoundingClientRect();
  const { imageData } = viewport.getImageData();
  return window.cornerstoneTools.annotation.state
    .getAllAnnotations()
    .filter(({ metadata }) => metadata.toolName === "CobbAngle")
    .map(({ data, isLocked }) => {
      const stats = Object.values(data.cachedStats)[0];
      return {
        label: data.label,
        locked: Boolean(isLocked),
        // The report's own number has no arcs: these appear once OHIF has measured the lines.
        angle: stats.points ? stats.angle : null,
        pixels: data.handles.points.map((point) => [...imageData.worldToIndex(point)].slice(0, 2)),
        handles: data.handles.points
          .map((point) => viewport.worldToCanvas(point))
          .map(([x, y]) => [left + x, top + y]),
      };
    });
}

async function openReport(page, study) {
  await page.goto(`${origin}/viewer?StudyInstanceUIDs=${study}`);
  await page.locator("canvas.cornerstone-canvas").first().waitFor();
  await page.getByText(/vldet .*: Cobb angles/).first().dblclick();
}

async function correct(page, { name, study, curve }) {
  await openReport(page, study);
  await page.locator('[data-cy="yes-hydrate-btn"]').click();
  await page.locator("svg.svg-layer text", { hasText: "°" }).first().waitFor();
  await page.locator('[data-cy="trackedMeasurements-btn"]').click(); // the panel shows the labels
  await page.getByText(/major/).first().waitFor();
  await page.waitForFunction(() => {
    const { canvas, element } = window.cornerstone.getEnabledElements()[0].viewport;
    return Math.abs(canvas.width - element.clientWidth) < 2; // the film has made way for the panel
  });
  await page.waitForTimeout(1500);
  await page.screenshot({ path: join(job.out, `${name}-opened.png`) });
  const opened = await page.evaluate(readAngles);

  // The right end of the upper line goes down by a quarter of that line's length.
  const [[leftX, leftY], [x, y]] = opened[curve].handles;
  await page.mouse.move(x, y, { steps: 2 });
  await page.mouse.down();
  await page.waitForTimeout(500); // or OHIF waits to see whether this is a double click
  await page.mouse.move(x, y + Math.hypot(x - leftX, y - leftY) / 4, { steps: 4 });
  await page.mouse.up();
  await page.waitForTimeout(1500);
  await page.screenshot({ path: join(job.out, `${name}-dragged.png`) });
  const dragged = await page.evaluate(readAngles);

  await page.getByRole("button", { name: /Create SR/ }).first().click();
  const stored = page.waitForResponse((answer) => answer.request().method() === "POST");
  await page.getByRole("dialog").getByRole("button", { name: "Save" }).click();
  await stored;
  return { opened, dragged };
}

async function readText(page, { name, study }) {
  await openReport(page, study);
  await page.getByText("Diagnostic Imaging Report").first().waitFor();
  await page.screenshot({ path: join(job.out, `${name}-opened.png`) });
  return { text: await page.locator("body").innerText() };
}

const server = createServer(serve).listen(0, "127.0.0.1");
await once(server, "listening");
const origin = `http://127.0.0.1:${server.address().port}`;
const browser = await chromium.launch({
  executablePath: job.chromium,
  args: [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});
try {
  const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });
  page.setDefaultTimeout(180_000);
  page.on("pageerror", (error) => console.error(`OHIF: ${error.message}`));
  await page.addInitScript(() => localStorage.setItem("shownTours", '["basicViewerTour"]'));
  const seen = {};
  for (const film of job.films) {
    try {
      seen[film.name] = await (film.isText ? readText : correct)(page, film);
    } catch (error) {
      await page.screenshot({ path: join(job.out, `${film.name}-failed.png`) });
      throw error;
    }
  }
  console.log(JSON.stringify(seen));
} finally {
  await browser.close();
  server.close().closeAllConnections();
}
