import { FitApi, PredictApi, ProblemFromJSON, ResponseError } from "./client";

async function main() {
  const fitRequest = { x: [[0], [1], [2]], y: [1, 2, 3], thousands: " " };
  const { model } = await new FitApi().fit({ fitRequest });
  const x = [[16777217.25]];
  const reply = await new PredictApi().predict({ predictRequest: { model, x } });
  const prediction: number | null = reply.predictions[0];
  console.log(prediction);
  try {
    await new PredictApi().predict({ predictRequest: { model: "nobody", x } });
  } catch (error) {
    const problem = ProblemFromJSON(await (error as ResponseError).response.json());
    console.log(problem.status, problem.code);
  }
}

main();
