import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const findOrder = tool({
  description: "Says where an order is.",
  inputSchema: z.object({ order_id: z.number() }),
  execute: async ({ order_id }) => `Order ${order_id} left the warehouse.`,
});
const options = {
  model: openai("gpt-4o-mini"),
  instructions: "You help shoppers.",
  tools: { find_order: findOrder },
  stopWhen: stepCountIs(5),
};

const [chatId, ...questions] = process.argv.slice(2);
const messages = [];
for (const question of questions) {
  messages.push({ role: "user", content: question });
  // The recipe's turn goes here.
  messages.push(...result.responseMessages);
}
