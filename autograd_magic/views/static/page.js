// The entry point in a saved page, where vis-network is already loaded.
import { mountReport } from "./report.js";

for (const article of document.querySelectorAll("main > article")) {
  mountReport(article, JSON.parse(article.nextElementSibling.textContent), {
    loadVis: async () => globalThis.vis,
  });
}
