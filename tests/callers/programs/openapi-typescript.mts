import createClient from "openapi-fetch";
import type { components, paths } from "./client.js";

type Json = "application/json" | "application/problem+json";
const client = createClient<paths, Json>({ baseUrl: "SERVER" });
const body: components["schemas"]["FitRequest"] = { X: [[0], [1], [2]], y: [1, 2, 3], ridge: 0 };
// This compiles only while each is one type.
const numbers: (number | undefined)[] = [body.ridge, body.X?.[0][0], body.y?.[0]];

const model = (await client.POST("/fit", { body })).data!.model;
const X = [[16777217.25]];
console.log((await client.POST("/predict", { body: { model, X } })).data!.predictions[0]);
const { error } = await client.POST("/predict", { body: { model: "nobody", X } });
console.log(error!.status, error!.code);
