// node main.js ADDRESS CLIENT work|steal
import * as databases from "./databases.js";
import * as migrations from "./migrations.js";
import * as queues from "./queues.js";
import * as web from "./web.js";

const [host, name, job] = process.argv.slice(2);
await { ...web, ...databases, ...migrations, ...queues }[name](host, job === "steal");
// A theft leaves its connections open.
if (job === "steal") process.exit();
